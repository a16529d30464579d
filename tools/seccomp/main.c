/* Prints the seccomp filters as C source. */
#include <stdio.h>

#include "tools/seccomp/compile.h"

int main(void)
{
	puts("/* Made by tools/seccomp. */\n#include \"vmm/jail/filters.h\"\n\n"
	     "const struct sock_fprog jail_filters[FILTER_COUNT] = {");
	for (size_t i = 0; i < FILTER_COUNT; i++) {
		struct program program;
		struct err err;

		if (filter_compile(&filter_specs[i], &program, &err)) {
			fprintf(stderr, "make-filters: filter %zu: %s\n", i, err.text);
			return 1;
		}
		printf("\t{%zu, (struct sock_filter *)(const struct sock_filter[]){\n",
		       program.count);
		for (size_t at = 0; at < program.count; at++) {
			const struct sock_filter *step = &program.step[at];

			printf("\t\t{%#x, %u, %u, %#x},\n", step->code, step->jt, step->jf,
			       step->k);
		}
		puts("\t}},");
	}
	puts("};");
	return fflush(stdout) != 0;
}
