/*
 * probe-floor LOGGED MEMORY PAGES [LAYER ADDRESS BYTES OFFSET]...
 *
 * The least that a restore could do: fork into the monitor's namespaces, map the layers of the
 * probe guest's snapshot, and have a VM dirty PAGES pages there. It exits as soon as it has the
 * guest's result, and its child takes the teardown. If LOGGED is 1, KVM logs the guest's
 * writes, as it must for a checkpoint.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/guests/probe/x86_64/machine.h"

#define PAGE_BYTES 4096
#define MAPPING_WORDS 4
#define NAMESPACES                                                                                 \
	(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS |                \
	 CLONE_NEWCGROUP | CLONE_NEWNET)

#define MUST(call) must((long)(call), #call)

enum {
	LOGGED_WORD = 1,
	MEMORY_WORD,
	PAGES_WORD,
	FIRST_MAPPING_WORD,
};

static long must(long result, const char *call)
{
	if (result == -1)
		err(EXIT_FAILURE, "%s", call);
	return result;
}

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

static char *map_memory(uint64_t bytes, uint64_t pages, char **mappings)
{
	const int flags = MAP_PRIVATE | MAP_NORESERVE;
	char *ram = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);

	MUST(ram);
	for (char **word = mappings; *word; word += MAPPING_WORDS)
		MUST(mmap(ram + number(word[1]), number(word[2]), PROT_READ | PROT_WRITE,
			  flags | MAP_FIXED, MUST(open(word[0], O_RDONLY)), number(word[3])));
	MUST(madvise(ram + PROBE_PAGES, pages * PAGE_BYTES, MADV_POPULATE_WRITE));
	return ram;
}

/* KVM refuses long mode to a CPU that does not say that it has it. */
static void offer_long_mode(int vcpu)
{
	const uint32_t address_extension = 1U << 6, long_mode = 1U << 29;
	struct {
		struct kvm_cpuid2 header;
		struct kvm_cpuid_entry2 entry[2];
	} cpuid = {
		.header = {.nent = 2},
		.entry = {{.function = 1, .edx = address_extension},
			  {.function = 0x80000001, .edx = long_mode}},
	};

	MUST(ioctl(vcpu, KVM_SET_CPUID2, &cpuid));
}

static void enter_ring_3(int vcpu, uint64_t pages)
{
	const uint64_t protected_paging = 0x80000033, address_extension = 0x20, long_mode = 0x500;
	struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .s = 1, .g = 1, .dpl = 3};
	struct kvm_regs regs = {.rip = PROBE_FLOOR_ENTRY, .rdi = pages, .rflags = 2};
	struct kvm_sregs sregs = {0};

	MUST(ioctl(vcpu, KVM_GET_SREGS, &sregs));
	sregs.cs = sregs.ss = flat;
	sregs.cs.selector = SELECTOR_USER_CODE;
	sregs.cs.type = 0xb;
	sregs.cs.l = 1;
	sregs.ss.selector = SELECTOR_USER_DATA;
	sregs.ss.type = 0x3;
	sregs.ss.db = 1;
	sregs.cr0 = protected_paging;
	sregs.cr3 = PROBE_PAGE_TABLES;
	sregs.cr4 = address_extension;
	sregs.efer = long_mode;
	MUST(ioctl(vcpu, KVM_SET_SREGS, &sregs));
	MUST(ioctl(vcpu, KVM_SET_REGS, &regs));
}

/* Returns the sum of the pages' counters. */
static uint64_t run_guest(int kvm, char **argv)
{
	uint64_t bytes = number(argv[MEMORY_WORD]), pages = number(argv[PAGES_WORD]), sum = 0;
	struct kvm_userspace_memory_region slot = {
		.flags = number(argv[LOGGED_WORD]) ? KVM_MEM_LOG_DIRTY_PAGES : 0,
		.memory_size = bytes,
		.userspace_addr = (uintptr_t)map_memory(bytes, pages, argv + FIRST_MAPPING_WORD),
	};
	int vm = MUST(ioctl(kvm, KVM_CREATE_VM, 0));

	MUST(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot));

	int vcpu = MUST(ioctl(vm, KVM_CREATE_VCPU, 0));
	struct kvm_run *run = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0);

	MUST(run);
	offer_long_mode(vcpu);
	enter_ring_3(vcpu, pages);
	MUST(ioctl(vcpu, KVM_RUN, 0));
	if (run->exit_reason != KVM_EXIT_MMIO || run->mmio.phys_addr != FLOOR_DOORBELL)
		errx(EXIT_FAILURE, "the guest ended with KVM exit %u", run->exit_reason);
	memcpy(&sum, run->mmio.data, sizeof(sum));
	return sum;
}

int main(int argc, char **argv)
{
	uint64_t sum = 0;
	int result[2];

	if (argc < FIRST_MAPPING_WORD || (argc - FIRST_MAPPING_WORD) % MAPPING_WORDS)
		errx(EXIT_FAILURE,
		     "usage: probe-floor LOGGED MEMORY PAGES [LAYER ADDRESS BYTES OFFSET]...");
	MUST(pipe(result));
	if (!MUST(syscall(SYS_clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, 0))) {
		close(STDOUT_FILENO); /* or whoever reads it would wait for the teardown */
		sum = run_guest(MUST(open("/dev/kvm", O_RDWR)), argv);
		MUST(write(result[1], &sum, sizeof(sum)));
		_exit(0);
	}
	close(result[1]);
	MUST(read(result[0], &sum, sizeof(sum)));
	/* The snapshot has each counter at 1 or more, which fresh memory would not. */
	if (sum < 2 * number(argv[PAGES_WORD]))
		errx(EXIT_FAILURE, "the guest did not dirty the snapshot's pages");
	return 0;
}
