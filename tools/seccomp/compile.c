/* See Documentation/networking/filter.rst and userspace-api/seccomp_filter.rst. */
#include "tools/seccomp/compile.h"

#include <linux/seccomp.h>

#define CALL_WORDS 32 /* of a bitmap with a bit for each system call */
#define X32_CALLS 0x40000000U
#define TOP_BIT 0x80000000U

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an argument's low half comes first");

/* Until the program is whole, a jump holds one of these in place of a distance. */
enum label {
	NEXT,
	LISTED,
	OTHERWISE,
	KILL,
	NO_SUCH_CALL,
	NEXT_CALL,
	TEST_BIT,
};

struct condition {
	uint32_t number, argument, mask, value;
};

struct compiler {
	struct program *program;
	uint32_t arch;
	uint8_t pending[PROGRAM_MAX_STEPS][2];
	uint32_t always[CALL_WORDS];
	struct condition condition[PROGRAM_MAX_STEPS];
	size_t conditions;
	bool overflowed;
};

static void jump(struct compiler *compiler, uint16_t code, uint32_t k, enum label yes,
		 enum label no)
{
	struct program *program = compiler->program;

	compiler->overflowed |= program->count == PROGRAM_MAX_STEPS;
	if (compiler->overflowed)
		return;
	compiler->pending[program->count][0] = yes;
	compiler->pending[program->count][1] = no;
	program->step[program->count++] = (struct sock_filter){.code = code, .k = k};
}

static void emit(struct compiler *compiler, uint16_t code, uint32_t k)
{
	jump(compiler, code, k, NEXT, NEXT);
}

static void load(struct compiler *compiler, size_t offset)
{
	emit(compiler, BPF_LD | BPF_W | BPF_ABS, (uint32_t)offset);
}

/* Points the jumps that wait for `label` at the next step, and says whether there were any. */
static bool place(struct compiler *compiler, enum label label)
{
	struct program *program = compiler->program;
	bool used = false;

	for (size_t i = 0; i < program->count; i++) {
		uint8_t *distance[] = {&program->step[i].jt, &program->step[i].jf};

		for (size_t way = 0; way < 2; way++) {
			if (compiler->pending[i][way] == label) {
				compiler->pending[i][way] = NEXT;
				*distance[way] = (uint8_t)(program->count - i - 1);
				used = true;
			}
		}
	}
	return used;
}

static int add_call(struct compiler *compiler, const struct allowed_call *call, struct err *err)
{
	int number = seccomp_syscall_resolve_name_arch(compiler->arch, call->name);

	if (number == __NR_SCMP_ERROR || number >= 32 * CALL_WORDS)
		return err_set(err, ENOSYS, "libseccomp knows no system call %s", call->name);
	if (call->mask > UINT32_MAX || call->value & ~call->mask ||
	    compiler->conditions == ARRAY_LEN(compiler->condition))
		return err_set(err, EINVAL, "cannot test an argument of %s in that way",
			       call->name);
	if (number < 0) /* only other architectures have it */
		return 0;
	if (call->mask)
		compiler->condition[compiler->conditions++] =
			(struct condition){(uint32_t)number, call->argument, (uint32_t)call->mask,
					   (uint32_t)call->value};
	else
		compiler->always[number / 32] |= 1U << (number % 32);
	return 0;
}

/* Comparing with a constant whose top bit is set takes the kernel two steps, so those go last. */
static void test_arguments(struct compiler *compiler, uint32_t number)
{
	const struct condition *loaded = NULL;
	uint32_t flipped = 0;

	for (size_t i = 0; i < 2 * compiler->conditions; i++) {
		const struct condition *test = &compiler->condition[i % compiler->conditions];
		uint32_t top = i < compiler->conditions ? 0 : TOP_BIT;

		if (test->number != number || (test->value & TOP_BIT) != top)
			continue;
		if (!loaded || loaded->argument != test->argument || loaded->mask != test->mask) {
			load(compiler, offsetof(struct seccomp_data, args) +
					       test->argument * sizeof(uint64_t));
			if (test->mask != UINT32_MAX)
				emit(compiler, BPF_ALU | BPF_AND | BPF_K, test->mask);
			loaded = test;
			flipped = 0;
		}
		if (flipped != top)
			emit(compiler, BPF_ALU | BPF_XOR | BPF_K, flipped = top);
		jump(compiler, BPF_JMP | BPF_JEQ | BPF_K, test->value ^ top, LISTED, NEXT);
	}
	compiler->pending[compiler->program->count - 1][1] = OTHERWISE;
}

static void test_conditional_calls(struct compiler *compiler)
{
	for (size_t i = 0; i < compiler->conditions; i++) {
		uint32_t number = compiler->condition[i].number;
		size_t first = 0;

		while (compiler->condition[first].number != number)
			first++;
		if (first != i || compiler->always[number / 32] >> (number % 32) & 1)
			continue;
		jump(compiler, BPF_JMP | BPF_JEQ | BPF_K, number, NEXT, NEXT_CALL);
		test_arguments(compiler, number);
		place(compiler, NEXT_CALL);
	}
}

/* Finds the call's word of the bitmap, and then its bit. */
static void test_other_calls(struct compiler *compiler)
{
	const uint32_t *word = compiler->always;
	uint32_t words = CALL_WORDS;

	while (words && !word[words - 1])
		words--;
	if (!words)
		return;
	jump(compiler, BPF_JMP | BPF_JGE | BPF_K, 32 * words, OTHERWISE, NEXT);
	emit(compiler, BPF_LDX | BPF_IMM, word[0]);
	for (uint32_t i = 1; i < words; i++) {
		if (word[i] != word[i - 1]) {
			jump(compiler, BPF_JMP | BPF_JGE | BPF_K, 32 * i, NEXT, TEST_BIT);
			emit(compiler, BPF_LDX | BPF_IMM, word[i]);
		}
	}
	place(compiler, TEST_BIT);
	emit(compiler, BPF_STX, 0);
	emit(compiler, BPF_ALU | BPF_AND | BPF_K, 31);
	emit(compiler, BPF_MISC | BPF_TAX, 0);
	emit(compiler, BPF_LD | BPF_MEM, 0);
	emit(compiler, BPF_ALU | BPF_RSH | BPF_X, 0);
	jump(compiler, BPF_JMP | BPF_JSET | BPF_K, 1, LISTED, NEXT);
}

static void emit_program(struct compiler *compiler, uint32_t otherwise)
{
	bool forbids = otherwise == SCMP_ACT_ALLOW;
	uint32_t clone3 = (uint32_t)seccomp_syscall_resolve_name_arch(compiler->arch, "clone3");
	enum label kill = otherwise == SCMP_ACT_KILL_PROCESS ? OTHERWISE : KILL;

	/*
	 * The kernel dry-runs a new filter for every system call there is, to cache its verdicts,
	 * and that costs more than a sandbox ever saves by it. Loading an argument ends a dry run.
	 */
	load(compiler, offsetof(struct seccomp_data, args));
	load(compiler, offsetof(struct seccomp_data, arch));
	emit(compiler, BPF_ALU | BPF_XOR | BPF_K, compiler->arch);
	jump(compiler, BPF_JMP | BPF_JEQ | BPF_K, 0, NEXT, kill);
	load(compiler, offsetof(struct seccomp_data, nr));
	if (forbids && compiler->arch == SCMP_ARCH_X86_64)
		jump(compiler, BPF_JMP | BPF_JGE | BPF_K, X32_CALLS, kill, NEXT);
	/* Its flags are out of a filter's sight. This makes the C library fall back to clone. */
	jump(compiler, BPF_JMP | BPF_JEQ | BPF_K, clone3, NO_SUCH_CALL, NEXT);
	test_conditional_calls(compiler);
	test_other_calls(compiler);
	place(compiler, OTHERWISE);
	emit(compiler, BPF_RET | BPF_K, otherwise);
	place(compiler, LISTED);
	emit(compiler, BPF_RET | BPF_K, forbids ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_ALLOW);
	place(compiler, NO_SUCH_CALL);
	emit(compiler, BPF_RET | BPF_K, SCMP_ACT_ERRNO(ENOSYS));
	if (place(compiler, KILL))
		emit(compiler, BPF_RET | BPF_K, SCMP_ACT_KILL_PROCESS);
}

int filter_compile(const struct filter_spec *spec, uint32_t arch, struct program *program,
		   struct err *err)
{
	struct compiler compiler = {.program = program, .arch = arch};
	int rc = 0;

	program->count = 0;
	for (const unsigned long *request = spec->ioctls; !rc && request && *request; request++)
		rc = add_call(&compiler, &(struct allowed_call){"ioctl", 1, UINT32_MAX, *request},
			      err);
	for (size_t i = 0; i < ARRAY_LEN(spec->lists); i++)
		for (const struct allowed_call *call = spec->lists[i]; !rc && call && call->name;
		     call++)
			rc = add_call(&compiler, call, err);
	if (rc)
		return rc;
	emit_program(&compiler, spec->otherwise);
	return compiler.overflowed
		       ? err_set(err, E2BIG, "a filter needs over %d steps", PROGRAM_MAX_STEPS)
		       : 0;
}
