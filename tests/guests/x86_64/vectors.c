/*
 * vectors READY GO: fills the widest vector registers, makes the directory READY, spins until GO
 * exists, and prints whether they kept their contents. It never sleeps, so a snapshot finds the
 * pattern in the vCPU and not in the guest kernel's memory.
 */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define ALL LOW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define STRIDE 64

static unsigned char before[32 * STRIDE], after[32 * STRIDE];

/* One statement with raw system calls, because compiled code may use these registers. */
// clang-format off
#define HOLD(move, name, numbers, ready, go) __asm__ volatile( \
	".irp n," numbers "\n" move " \\n*64(%0), %%" name "\\n\n.endr\n" \
	"mov %4, %%eax; mov %2, %%rdi; mov $0755, %%esi; syscall\n" \
	"1: mov %5, %%eax; mov %3, %%rdi; xor %%esi, %%esi; syscall; test %%eax, %%eax; jnz 1b\n" \
	".irp n," numbers "\n" move " %%" name "\\n, \\n*64(%1)\n.endr\n" \
	: : "r"(before), "r"(after), "r"(ready), "r"(go), "i"(SYS_mkdir), "i"(SYS_access) \
	: "rax", "rdi", "rsi", "rcx", "r11", "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", \
	  "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", \
	  "xmm14", "xmm15")
// clang-format on

int main(int argc, char **argv)
{
	size_t count = 16, width = 16;

	if (argc != 3)
		return 2;
	for (size_t i = 0; i < sizeof(before); i++)
		before[i] = (unsigned char)(i % 251 + 1);
	if (__builtin_cpu_supports("avx512f")) {
		HOLD("vmovdqu64", "zmm", ALL, argv[1], argv[2]);
		count = 32;
		width = 64;
	} else if (__builtin_cpu_supports("avx")) {
		HOLD("vmovdqu", "ymm", LOW, argv[1], argv[2]);
		width = 32;
	} else {
		HOLD("movdqu", "xmm", LOW, argv[1], argv[2]);
	}
	for (size_t i = 0; i < count; i++) {
		if (memcmp(before + i * STRIDE, after + i * STRIDE, width) != 0) {
			printf("register %zu changed\n", i);
			return 1;
		}
	}
	printf("kept %zu bits\n", width * 8);
	return 0;
}
