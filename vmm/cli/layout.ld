/*
 * A start is three processes, and each pays a page fault for every 64 KiB of this program that it
 * touches, and for every page that it writes. So what a start does not use is set apart from what
 * it does. A pattern that matches nothing, with another C library, does no harm.
 * On arm64 the segments must stay 64 KiB aligned, for hosts with pages that large.
 */
SECTIONS {
	.text.rare : {
		*libc.a:*scanf*(.text*) *libc.a:vfwprintf*(.text*) *libc.a:printf_fp*(.text*)
		*libc.a:strto[dfl]*_l.o(.text*) *libc.a:gconv*(.text*) *libc.a:w[fg]*(.text*)
		*libc.a:*locale*(.text*) *libc.a:dcigettext*(.text*) *libc.a:loadmsgcat*(.text*)
		*libc.a:plural*(.text*) *libc.a:res[_o]*(.text*) *libc.a:if[a_]*(.text*)
		*libc.a:*-sse2*(.text*) *libc.a:*-ssse3*(.text*) *libc.a:*-sse4_2*(.text*)
		*libc.a:*-rtm*(.text*) *libc.a:str*case*-*(.text*) *libc.a:str*cpy-*(.text*)
		*libc.a:dl-close*(.text*) *libc.a:dl-deps*(.text*) *libc.a:dl-open*(.text*)
		*libc.a:dl-pr*(.text*) *libc.a:dl-trampoline*(.text*) *libc.a:dl-version*(.text*)
		*libz.a:*flate*(.text*) *libz.a:*trees*(.text*) *libz.a:inffast*(.text*)
		*libc.a:mem*_a64fx.o(.text*) *libc.a:mem*_thunderx*(.text*) *libfdt.a:*(.text*)
		/* arm64's atomic operations are calls, and every lock makes them. */
		EXCLUDE_FILE(*:cas_* *:swp_* *:ld*_[1-8]_?.o *:lse-init.o *:*cache.o)
			*libgcc*.a:*(.text*)
		*libresolv.a:*(.text*) */tools/mcp/*.o(.text*)
	}
	.text.monitor : {
		*/vmm/monitor/*.o(.text*) */vmm/kvm/*.o(.text*) */obj/devices/*.o(.text*)
		*/vmm/hw/*.o(.text*) */vmm/base/loop*.o(.text*) *liburing.a:*(.text*)
	}
} INSERT AFTER .text;

SECTIONS {
	.bss.large : {
		*/obj/vmm/*.o(.bss*) *libc.a:pthread_keys.o(.bss*)
	}
} INSERT AFTER .bss;
