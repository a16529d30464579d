/*
 * Runs each seccomp filter that vmm installs, and compares its verdicts with its lists. Then it
 * does the same for the other architecture's, compiled with this one's KVM requests.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/seccomp.h>

#include "tools/seccomp/compile.h"
#include "vmm/jail/filters.h"

#define CALLS 1100
#define X32_CALLS 0x40000000

/* The filters under test. */
static struct {
	uint32_t arch, its_32_bit_arch;
	struct sock_fprog filter[FILTER_COUNT];
} target;

struct machine {
	uint32_t a, x, memory;
};

static bool jumps(const struct sock_filter *step, uint32_t a)
{
	switch (step->code) {
	case BPF_JMP | BPF_JEQ | BPF_K:
		return a == step->k;
	case BPF_JMP | BPF_JGE | BPF_K:
		return a >= step->k;
	default:
		assert_int_equal(step->code, BPF_JMP | BPF_JSET | BPF_K);
		return a & step->k;
	}
}

static void execute(struct machine *cpu, const struct sock_filter *step,
		    const struct seccomp_data *call)
{
	switch (step->code) {
	case BPF_LD | BPF_W | BPF_ABS:
		memcpy(&cpu->a, (const char *)call + step->k, sizeof(cpu->a));
		break;
	case BPF_LD | BPF_MEM:
		cpu->a = cpu->memory;
		break;
	case BPF_LDX | BPF_IMM:
		cpu->x = step->k;
		break;
	case BPF_STX:
		cpu->memory = cpu->x;
		break;
	case BPF_MISC | BPF_TAX:
		cpu->x = cpu->a;
		break;
	case BPF_ALU | BPF_AND | BPF_K:
		cpu->a &= step->k;
		break;
	case BPF_ALU | BPF_XOR | BPF_K:
		cpu->a ^= step->k;
		break;
	default:
		assert_int_equal(step->code, BPF_ALU | BPF_RSH | BPF_X);
		cpu->a >>= cpu->x;
	}
}

static uint32_t run(enum filter filter, const struct seccomp_data *call)
{
	struct machine cpu = {0};

	for (size_t at = 0;; at++) {
		const struct sock_filter *step = &target.filter[filter].filter[at];

		assert_true(at < target.filter[filter].len);
		if (step->code == (BPF_RET | BPF_K))
			return step->k;
		if (BPF_CLASS(step->code) == BPF_JMP)
			at += jumps(step, cpu.a) ? step->jt : step->jf;
		else
			execute(&cpu, step, call);
	}
}

/* A filter's lists and its ioctls, side by side. */
static struct {
	enum filter filter;
	struct allowed_call call[256];
	int number[256];
	size_t count;
} listed;

static void list(struct allowed_call call)
{
	assert_true(listed.count < ARRAY_LEN(listed.call));
	listed.number[listed.count] = seccomp_syscall_resolve_name_arch(target.arch, call.name);
	listed.call[listed.count++] = call;
}

static void read_lists(enum filter filter)
{
	const struct filter_spec *spec = &filter_specs[filter];

	listed.filter = filter;
	listed.count = 0;
	for (size_t i = 0; i < ARRAY_LEN(spec->lists); i++)
		for (const struct allowed_call *call = spec->lists[i]; call && call->name; call++)
			list(*call);
	for (const unsigned long *request = spec->ioctls; request && *request; request++)
		list((struct allowed_call){"ioctl", 1, UINT32_MAX, *request});
}

static uint32_t expected(const struct seccomp_data *call)
{
	uint32_t otherwise = filter_specs[listed.filter].otherwise;

	if (call->nr == SCMP_SYS(clone3))
		return SCMP_ACT_ERRNO(ENOSYS);
	for (size_t i = 0; i < listed.count; i++) {
		const struct allowed_call *rule = &listed.call[i];

		if (listed.number[i] == call->nr &&
		    (call->args[rule->argument] & rule->mask) == rule->value)
			return otherwise == SCMP_ACT_ALLOW ? SCMP_ACT_KILL_PROCESS : SCMP_ACT_ALLOW;
	}
	return otherwise;
}

static void check(int number, unsigned argument, uint64_t value, uint64_t other_arguments)
{
	struct seccomp_data call = {.nr = number, .arch = target.arch};

	for (size_t i = 0; i < ARRAY_LEN(call.args); i++)
		call.args[i] = i == argument ? value : other_arguments;
	assert_int_equal(run(listed.filter, &call), expected(&call));
	call.arch = target.its_32_bit_arch;
	assert_int_equal(run(listed.filter, &call), SCMP_ACT_KILL_PROCESS);
	if (target.arch == SCMP_ARCH_X86_64) {
		call.arch = target.arch;
		call.nr |= X32_CALLS;
		assert_int_not_equal(run(listed.filter, &call), SCMP_ACT_ALLOW);
	}
}

static void every_system_call_gets_its_verdict(void **state)
{
	(void)state;
	for (int filter = 0; filter < FILTER_COUNT; filter++) {
		read_lists(filter);
		for (int number = 0; number < CALLS; number++) {
			check(number, 0, 0, 0);
			check(number, 0, UINT64_MAX, UINT64_MAX);
		}
	}
}

static void so_does_an_argument_that_is_one_bit_from_a_listed_one(void **state)
{
	(void)state;
	for (int filter = 0; filter < FILTER_COUNT; filter++) {
		read_lists(filter);
		for (size_t i = 0; i < listed.count; i++) {
			const struct allowed_call *rule = &listed.call[i];

			for (unsigned bit = 0; listed.number[i] >= 0 && bit < 64; bit++) {
				uint64_t value = rule->value ^ 1ULL << bit;

				check(listed.number[i], rule->argument, value, 0);
				check(listed.number[i], rule->argument, value, rule->value);
			}
		}
	}
}

/* Where a call is missing, the C library makes another in its place. */
static void no_list_lacks_the_stand_in_for_a_call(void **state)
{
	static const char *const stand_ins[][2] = {
		{"poll", "ppoll"}, {"epoll_wait", "epoll_pwait"}, {"time", "clock_gettime"}};

	(void)state;
	for (int filter = 0; filter < FILTER_COUNT; filter++) {
		read_lists(filter);
		for (size_t i = 0; i < listed.count; i++) {
			struct seccomp_data call = {.nr = listed.number[i], .arch = target.arch};

			if (call.nr >= 0)
				continue;
			for (size_t j = 0; j < ARRAY_LEN(stand_ins); j++)
				if (!strcmp(listed.call[i].name, stand_ins[j][0]))
					call.nr = seccomp_syscall_resolve_name_arch(
						target.arch, stand_ins[j][1]);
			assert_true(call.nr >= 0);
			assert_int_equal(run(filter, &call), SCMP_ACT_ALLOW);
		}
	}
}

static void aim_at(uint32_t arch)
{
	target.arch = arch;
	target.its_32_bit_arch = arch == SCMP_ARCH_X86_64 ? SCMP_ARCH_X86 : SCMP_ARCH_ARM;
}

static int take_installed_filters(void **state)
{
	(void)state;
	aim_at(seccomp_arch_native());
	memcpy(target.filter, jail_filters, sizeof(target.filter));
	return 0;
}

static int compile_foreign_filters(void **state)
{
	static struct program program[FILTER_COUNT];
	struct err err;

	(void)state;
	aim_at(seccomp_arch_native() == SCMP_ARCH_X86_64 ? SCMP_ARCH_AARCH64 : SCMP_ARCH_X86_64);
	for (size_t i = 0; i < FILTER_COUNT; i++) {
		assert_int_equal(filter_compile(&filter_specs[i], target.arch, &program[i], &err),
				 0);
		target.filter[i] = (struct sock_fprog){program[i].count, program[i].step};
	}
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_system_call_gets_its_verdict),
		cmocka_unit_test(so_does_an_argument_that_is_one_bit_from_a_listed_one),
		cmocka_unit_test(no_list_lacks_the_stand_in_for_a_call),
	};

	return cmocka_run_group_tests_name("installed", tests, take_installed_filters, NULL) +
	       cmocka_run_group_tests_name("foreign", tests, compile_foreign_filters, NULL);
}
