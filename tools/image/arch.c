#include "tools/image/arch.h"

#include <elf.h>
#include <sys/utsname.h>

#include "tools/image/bounds.h"

static const struct {
	const char *name;
	uint16_t machine;
	uint8_t class, byte_order;
} architectures[ARCH_COUNT] = {
	{"x86_64", EM_X86_64, ELFCLASS64, ELFDATA2LSB},
	{"aarch64", EM_AARCH64, ELFCLASS64, ELFDATA2LSB},
	{"riscv64", EM_RISCV, ELFCLASS64, ELFDATA2LSB},
	{"ppc64le", EM_PPC64, ELFCLASS64, ELFDATA2LSB},
	{"s390x", EM_S390, ELFCLASS64, ELFDATA2MSB},
	{"mips64", EM_MIPS, ELFCLASS64, ELFDATA2LSB},
	{"i686", EM_386, ELFCLASS32, ELFDATA2LSB},
	{"armv7l", EM_ARM, ELFCLASS32, ELFDATA2LSB},
};

const struct arch_names *arch_of_host(void)
{
	static const struct arch_names x86 = {"x86_64", "amd64", "v1"};
	static const struct arch_names arm = {"aarch64", "arm64", "v8"};
	struct utsname host;

	return uname(&host) == 0 && strcmp(host.machine, arm.machine) == 0 ? &arm : &x86;
}

/* Commands outweigh any number of other files, such as a cross compiler's libraries. */
static uint64_t weight_of(const char *path)
{
	static const char *const directories[] = {"bin/", "sbin/", "usr/bin/", "usr/sbin/"};

	path += strspn(path, "./");
	for (size_t i = 0; i < ARRAY_LEN(directories); i++)
		if (strncmp(path, directories[i], strlen(directories[i])) == 0)
			return IMAGE_MAX_NAMES;
	return 1;
}

void arch_vote(struct arch_votes *votes, const char *path, struct slice start)
{
	if (start.len < sizeof(Elf32_Ehdr) || memcmp(start.data, ELFMAG, SELFMAG) != 0)
		return;

	/* Both classes have the field at this offset. */
	uint16_t machine = load_le16(start.data + offsetof(Elf32_Ehdr, e_machine));
	if (start.data[EI_DATA] == ELFDATA2MSB)
		machine = __builtin_bswap16(machine);
	for (size_t i = 0; i < ARCH_COUNT; i++)
		if (architectures[i].machine == machine &&
		    architectures[i].class == start.data[EI_CLASS] &&
		    architectures[i].byte_order == start.data[EI_DATA])
			votes->weight[i] += weight_of(path);
}

const char *arch_winner(const struct arch_votes *votes)
{
	size_t best = 0;

	for (size_t i = 1; i < ARCH_COUNT; i++)
		if (votes->weight[i] > votes->weight[best])
			best = i;
	return votes->weight[best] ? architectures[best].name : "";
}
