/* What the probe guest, the floor and the benchmark agree on. Assembly includes it too. */
#pragma once

/* The owner of the probe's ELF note. The note's value is how many pages `true` dirties. */
#define PROBE_NOTE_NAME "vmm-probe-guest"
#define PROBE_DEFAULT_PAGES 300
#define PROBE_MAX_PAGES 8192

/* Guest addresses. They lie close together, so that one mapping of a snapshot covers them all. */
#define PROBE_BASE 0x100000
#define PROBE_FLOOR_ENTRY 0x100200
#define PROBE_PAGE_TABLES 0x104000
#define PROBE_PAGES 0x140000
