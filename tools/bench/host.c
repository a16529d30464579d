/* What a reader needs to know about the machine that gave the figures. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tools/bench/report.h"
#include "vmm/base/fd.h"
#include "vmm/base/text.h"

/* The value of the first line that starts with `key`, or null. */
static json_t *cpu_info(const char *text, const char *key)
{
	const char *line = strstr(text, key), *value = line ? strchr(line, ':') : NULL;

	if (!value)
		return json_null();
	value += strspn(value, ": ");
	return json_stringn(value, strcspn(value, "\n")) ?: json_null();
}

json_t *describe_host(void)
{
	struct utsname system = {0};
	SCOPED_BUF info = {0};

	uname(&system);
	ignore_failure(file_read(AT_FDCWD, "/proc/cpuinfo", &info, 16 * MIB)); /* it is optional */
	buf_append(&info, "", 1);

	const char *cpu = info.failed ? "" : (const char *)info.data;

	return json_pack(
		"{s:s, s:s, s:I, s:b, s:s, s:o, s:b, s:I, s:s, s:s}", "arch", system.machine,
		"kernel", system.release, "cpus", (json_int_t)sysconf(_SC_NPROCESSORS_ONLN),
		"emulated", getenv("VMM_LAB") != NULL, "unit",
		clock_counts_instructions() ? "M instructions" : "ms", "cpu",
		cpu_info(cpu, "\nmodel name"), "virtual", strstr(cpu, " hypervisor") != NULL,
		"memory_bytes", (json_int_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), "vmm",
		VMM_VERSION, "date", format_time(clock_ns(CLOCK_REALTIME)).text);
}
