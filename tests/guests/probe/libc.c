/* The little of a C library that vmm/base's frames and fields need. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void *memmove(void *to, const void *from, size_t len)
{
	for (size_t done = 0; done < len; done++) {
		size_t at = (uintptr_t)to < (uintptr_t)from ? done : len - 1 - done;

		((char *)to)[at] = ((const char *)from)[at];
	}
	return to;
}

void *memcpy(void *to, const void *from, size_t len)
{
	return memmove(to, from, len);
}

void *memchr(const void *bytes, int wanted, size_t len)
{
	for (const unsigned char *at = bytes; len--; at++)
		if (*at == (unsigned char)wanted)
			return (void *)at;
	return NULL;
}

size_t strlen(const char *text)
{
	size_t len = 0;

	while (text[len])
		len++;
	return len;
}

int strcmp(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return (unsigned char)*a - (unsigned char)*b;
}

/* There is no heap: every buffer is given its storage. */
void *realloc(void *old, size_t len)
{
	(void)old;
	(void)len;
	return NULL;
}
