#include "vmm/base/pageset.h"

#include <errno.h>
#include <sys/mman.h>

static size_t word_count(const struct pageset *set)
{
	return set->pages / 64 + 1;
}

static size_t summary_count(const struct pageset *set)
{
	return word_count(set) / 64 + 1;
}

static size_t mapping_bytes(const struct pageset *set)
{
	return (word_count(set) + summary_count(set)) * sizeof(uint64_t);
}

int pageset_init(struct pageset *set, uint64_t pages)
{
	*set = (struct pageset){.pages = pages};

	void *memory = mmap(NULL, mapping_bytes(set), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		return -ENOMEM;
	set->summary = memory;
	set->words = set->summary + summary_count(set);
	return 0;
}

int pageset_grow(struct pageset *set, uint64_t pages)
{
	struct pageset larger;
	int rc = pageset_init(&larger, pages);

	if (rc)
		return rc;
	for (struct page_run run = {0}; pageset_next(set, &run);)
		pageset_add(&larger, run.first, run.count);
	pageset_fini(set);
	*set = larger;
	return 0;
}

void pageset_fini(struct pageset *set)
{
	if (set->summary)
		munmap(set->summary, mapping_bytes(set));
	*set = (struct pageset){0};
}

static void add_word(struct pageset *set, uint64_t word, uint64_t bits)
{
	set->words[word] |= bits;
	set->summary[word / 64] |= 1ULL << (word % 64);
}

static bool may_have_word(const struct pageset *set, uint64_t word)
{
	return set->summary[word / 64] >> (word % 64) & 1;
}

/* The bits of [first, end) that fall in first's word. */
static uint64_t word_mask(uint64_t first, uint64_t end)
{
	uint64_t count = min_u64(end - first, 64 - first % 64);

	return (count == 64 ? ~0ULL : (1ULL << count) - 1) << (first % 64);
}

void pageset_add(struct pageset *set, uint64_t first, uint64_t count)
{
	for (uint64_t end = first + count; first < end; first = (first | 63) + 1)
		add_word(set, first / 64, word_mask(first, end));
}

void pageset_remove(struct pageset *set, uint64_t first, uint64_t count)
{
	for (uint64_t end = first + count; first < end; first = (first | 63) + 1)
		if (may_have_word(set, first / 64))
			set->words[first / 64] &= ~word_mask(first, end);
}

void pageset_add_bitmap(struct pageset *set, uint64_t first, const uint64_t *bits, size_t words)
{
	for (size_t i = 0; i < words; i++)
		if (bits[i])
			add_word(set, first / 64 + i, bits[i]);
}

void pageset_clear(struct pageset *set)
{
	for (size_t i = 0; i < summary_count(set); i++)
		for (; set->summary[i]; set->summary[i] &= set->summary[i] - 1)
			set->words[i * 64 + (unsigned)__builtin_ctzll(set->summary[i])] = 0;
}

/* The first member in [page, end), or `end`. */
static uint64_t next_member(const struct pageset *set, uint64_t page, uint64_t end)
{
	while (page < end) {
		uint64_t word = page / 64;
		uint64_t ahead = set->summary[word / 64] >> (word % 64);

		if (!ahead) {
			page = ((word | 63) + 1) * 64;
		} else if (!(ahead & 1)) {
			page = (word + (unsigned)__builtin_ctzll(ahead)) * 64;
		} else if (set->words[word] >> (page % 64)) {
			page += (unsigned)__builtin_ctzll(set->words[word] >> (page % 64));
			return min_u64(page, end);
		} else {
			page = (word + 1) * 64;
		}
	}
	return end;
}

static uint64_t next_gap(const struct pageset *set, uint64_t page, uint64_t end)
{
	for (; page < end; page = (page | 63) + 1) {
		uint64_t gaps = ~set->words[page / 64] >> (page % 64);

		if (gaps)
			return min_u64(page + (unsigned)__builtin_ctzll(gaps), end);
	}
	return end;
}

bool pageset_next(const struct pageset *set, struct page_run *run)
{
	run->first = next_member(set, run->first + run->count, set->pages);
	run->count = next_gap(set, run->first, set->pages) - run->first;
	return run->count > 0;
}

uint64_t pageset_span(const struct pageset *set, uint64_t first, uint64_t limit)
{
	uint64_t member = next_member(set, first, first + limit);

	return (member > first ? member : next_gap(set, first, first + limit)) - first;
}
