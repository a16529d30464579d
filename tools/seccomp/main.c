/* make-filters ARCH: prints the seccomp filters for x86_64 or aarch64 as C source. */
#include <stdio.h>

#include "tools/seccomp/compile.h"

int main(int argc, char **argv)
{
	uint32_t arch = argc == 2 ? seccomp_arch_resolve_name(argv[1]) : 0;

	if (arch != SCMP_ARCH_X86_64 && arch != SCMP_ARCH_AARCH64) {
		fputs("usage: make-filters x86_64|aarch64\n", stderr);
		return 2;
	}
	puts("/* Made by tools/seccomp. */\n#include \"vmm/jail/filters.h\"\n\n"
	     "const struct sock_fprog jail_filters[FILTER_COUNT] = {");
	for (size_t i = 0; i < FILTER_COUNT; i++) {
		struct program program;
		struct err err;

		if (filter_compile(&filter_specs[i], arch, &program, &err)) {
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
