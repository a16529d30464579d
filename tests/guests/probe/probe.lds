#include "tools/bench/probe_layout.h"

ENTRY(_start)

PHDRS {
	all PT_LOAD FILEHDR PHDRS;
	note PT_NOTE;
}

SECTIONS {
	. = PROBE_BASE + SIZEOF_HEADERS;
	.note : { KEEP(*(.note.probe)) } :all :note
	.text PROBE_FLOOR_ENTRY : { *(.entry) *(.text*) *(.rodata*) } :all
	.tables PROBE_PAGE_TABLES : { KEEP(*(.tables)) }
	.data : { *(.data*) *(.bss*) }
	ASSERT(. <= PROBE_PAGES, "the probe reaches into the pages that it dirties")
	/DISCARD/ : { *(*) }
}
