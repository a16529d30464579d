/*
 * rewrite: answers each digit on stdin by running a function in a page of its own, which returns a
 * number. 1 or 2 first rewrites the function to return that; 0 leaves it as it is.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* Each in a section of its own, so that its bytes can be named. They refer to nothing. */
__attribute__((used, section("returns_one"))) static int one(void)
{
	return 1;
}

__attribute__((used, section("returns_two"))) static int two(void)
{
	return 2;
}

extern const char one_start[] __asm__("__start_returns_one"), one_end[] __asm__(
								      "__stop_returns_one");
extern const char two_start[] __asm__("__start_returns_two"), two_end[] __asm__(
								      "__stop_returns_two");

static void install(char *page, const char *start, const char *end)
{
	memcpy(page, start, (size_t)(end - start));
	__builtin___clear_cache(page, page + (end - start));
}

int main(void)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return 1;
	for (int digit; (digit = getchar()) != EOF;) {
		if (digit == '1')
			install(page, one_start, one_end);
		else if (digit == '2')
			install(page, two_start, two_end);
		else if (digit != '0')
			continue;
		printf("%d\n", ((int (*)(void))page)());
		fflush(stdout);
	}
	return 0;
}
