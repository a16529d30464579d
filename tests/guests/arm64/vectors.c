/*
 * vectors READY GO: fills the vector registers, FPSR and FPCR, makes the directory READY, spins
 * until GO exists, and prints whether they kept their contents. It never sleeps, so a snapshot
 * finds the pattern in the vCPU and not in the guest kernel's memory. Each process has its own
 * pattern.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALL "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define WIDTH 16
#define FPSR_SATURATED (1u << 27)
#define FPSR_EXCEPTIONS 0x1fu
#define FPCR_DEFAULT_NAN (1u << 25)
#define FPCR_ROUNDING_SHIFT 22

struct registers {
	unsigned char vectors[32][WIDTH];
	uint64_t fpsr, fpcr;
};

static struct registers before, after;

/* One statement with raw system calls, because compiled code may use these registers. */
static void hold(const char *ready, const char *go)
{
	// clang-format off
	__asm__ volatile(
		".irp n," ALL "\n ldr q\\n, [%0, \\n*16]\n.endr\n"
		"ldr x0, [%0, 512]; msr fpsr, x0; ldr x0, [%0, 520]; msr fpcr, x0\n"
		"mov x8, %4; mov x0, %6; mov x1, %2; mov x2, 0755; svc 0\n"
		"1: mov x8, %5; mov x0, %6; mov x1, %3; mov x2, 0; svc 0; cbnz x0, 1b\n"
		".irp n," ALL "\n str q\\n, [%1, \\n*16]\n.endr\n"
		"mrs x0, fpsr; str x0, [%1, 512]; mrs x0, fpcr; str x0, [%1, 520]; msr fpcr, xzr\n"
		: : "r"(&before), "r"(&after), "r"(ready), "r"(go), "i"(SYS_mkdirat),
		    "i"(SYS_faccessat), "i"(AT_FDCWD)
		: "x0", "x1", "x2", "x8", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7",
		  "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19",
		  "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
	// clang-format on
}

int main(int argc, char **argv)
{
	unsigned seed = (unsigned)getpid();

	if (argc != 3)
		return 2;
	for (size_t i = 0; i < sizeof(before.vectors); i++)
		before.vectors[i / WIDTH][i % WIDTH] = (unsigned char)((i + seed) % 251 + 1);
	before.fpsr = FPSR_SATURATED | (seed & FPSR_EXCEPTIONS);
	before.fpcr = FPCR_DEFAULT_NAN | (seed % 3 + 1) << FPCR_ROUNDING_SHIFT;
	hold(argv[1], argv[2]);
	for (size_t i = 0; i < 32; i++) {
		if (memcmp(before.vectors[i], after.vectors[i], WIDTH) != 0) {
			printf("register %zu changed\n", i);
			return 1;
		}
	}
	if (before.fpsr != after.fpsr || before.fpcr != after.fpcr) {
		puts("FPSR or FPCR changed");
		return 1;
	}
	printf("kept %d bits\n", WIDTH * 8);
	return 0;
}
