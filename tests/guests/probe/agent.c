/* As much of the agent protocol as a start needs, and two commands: `true` and `dirty PAGES`. */
#include "tests/guests/probe/probe.h"
#include "tools/bench/probe_layout.h"

#define EXIT_NOT_FOUND 127

uint64_t probe_dirty(uint64_t pages)
{
	volatile uint64_t *counter = (uint64_t *)PROBE_PAGES;
	uint64_t sum = 0;

	/* One access that writes: a load before the store would fault twice. */
	for (; pages--; counter += PAGE_BYTES / sizeof(*counter))
		sum += __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
	return sum;
}

static const char *next_word(struct slice *fields)
{
	struct slice value;

	return field_next_tagged(fields, TAG_ARG, &value) ? value_str(value) : NULL;
}

static bool parse_pages(const char *text, uint64_t *pages)
{
	if (!text || !*text)
		return false;
	for (*pages = 0; *text >= '0' && *text <= '9' && *pages <= PROBE_MAX_PAGES; text++)
		*pages = *pages * 10 + (uint64_t)(*text - '0');
	return !*text && *pages <= PROBE_MAX_PAGES;
}

static void print_number(struct buf *out, uint64_t number)
{
	uint8_t text[24];
	size_t start = sizeof(text) - 1;

	text[start] = '\n';
	do
		text[--start] = (uint8_t)('0' + number % 10);
	while (number /= 10);
	frame_put(out, AGENT_STDOUT, (struct slice){text + start, sizeof(text) - start});
}

static void refuse_command(struct buf *out)
{
	size_t begun = frame_begin(out, FRAME_ERROR);

	put_u64(out, ERROR_CODE, ENOENT);
	put_str(out, ERROR_MESSAGE, "the probe guest runs only 'true' and 'dirty PAGES'");
	put_u64(out, TAG_EXIT_CODE, EXIT_NOT_FOUND);
	frame_end(out, begun);
}

static void execute(struct slice fields, struct buf *out)
{
	static uint64_t commands;
	const char *program = next_word(&fields);
	uint64_t pages = default_pages;
	bool prints =
		program && !strcmp(program, "dirty") && parse_pages(next_word(&fields), &pages);

	if (!prints && (!program || strcmp(program, "true") != 0)) {
		refuse_command(out);
		return;
	}

	size_t begun = frame_begin(out, AGENT_STARTED);

	put_u64(out, TAG_COMMAND, ++commands);
	put_u64(out, TAG_PID, 1);
	frame_end(out, begun);

	uint64_t sum = probe_dirty(pages);

	if (prints)
		print_number(out, sum);
	begun = frame_begin(out, AGENT_EXIT);
	put_u64(out, TAG_OUTCOME, OUTCOME_EXITED);
	put_u64(out, TAG_EXIT_CODE, 0);
	frame_end(out, begun);
}

bool probe_answer(const struct frame *request, struct buf *out)
{
	size_t begun;

	switch (request->type) {
	case AGENT_WAKE:
		frame_put(out, FRAME_OK, (struct slice){0});
		return true;
	case AGENT_HELLO:
		begun = frame_begin(out, FRAME_OK);
		put_str(out, TAG_VERSION, VMM_VERSION);
		put_u64(out, TAG_REVISION, AGENT_REVISION);
		frame_end(out, begun);
		return false;
	case AGENT_EXEC:
		execute(request->payload, out);
		return false;
	default:
		frame_put_error(out, ENOTSUP, "the probe guest knows only HELLO, WAKE and EXEC");
		return false;
	}
}
