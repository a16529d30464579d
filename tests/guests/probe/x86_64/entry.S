/*
 * All of the probe that runs in ring 0, which some hosts emulate: seven instructions to start, and
 * six for each sleep. Ring 3 runs with interrupts off, and asks for sleep with a `hlt`, which
 * faults. Any other fault ends as a triple fault.
 */
#include "tests/guests/probe/x86_64/machine.h"

#define GENERAL_PROTECTION 13
#define STACK_BYTES 2048
#define TASK_BYTES 104
/* Accessed and dirty already, so that the tables never change. */
#define PAGE_USER_WRITABLE 0x67
#define PAGE_LARGE 0x80

	.section .note.probe, "a", @note
	.balign 4
	.long 2f - 1f, 4, 1
1:	.asciz PROBE_NOTE_NAME
2:	.balign 4
	.globl default_pages
default_pages:
	.long PROBE_DEFAULT_PAGES

/* Linked at PROBE_FLOOR_ENTRY, so that the tables below can hold halves of its addresses. */
	.section .entry, "ax"
#define ADDRESS(label) (PROBE_FLOOR_ENTRY + (label - floor_entry))

/* The floor starts here, in ring 3, with the number of pages in %rdi. */
floor_entry:
	mov $user_stack, %esp
	call probe_dirty
	mov $FLOOR_DOORBELL, %edx
	mov %rax, (%rdx)

	.globl _start
_start:
	mov $PROBE_PAGE_TABLES, %eax
	mov %rax, %cr3
	lgdt gdt_pointer
	lidt idt_pointer
	ltr task_selector
	mov $start_frame, %esp
	iretq

on_protection_fault:
	cmpq $user_sleep, 8(%rsp)
	jne 2f
1:	sti
	hlt
	jmp 1b
2:	ud2

on_interrupt:
	mov $serve_frame, %esp
	iretq

user_start:
	call probe_start
user_serve:
	call probe_serve
user_sleep:
	hlt

.macro frame entry
	.quad \entry, SELECTOR_USER_CODE, 2, user_stack, SELECTOR_USER_DATA
.endm

.macro gate vector, handler
	.org idt + \vector * 16
	.word ADDRESS(\handler) & 0xffff, SELECTOR_KERNEL_CODE, 0x8e00, ADDRESS(\handler) >> 16
	.quad 0
.endm

	.balign 16
start_frame:
	frame user_start
serve_frame:
	frame user_serve
idt:
	gate GENERAL_PROTECTION, on_protection_fault
	gate VSOCK_VECTOR, on_interrupt
idt_pointer:
	.word . - idt - 1
	.quad idt
task_selector:
	.word SELECTOR_TASK

	.balign 16
task:
	.long 0
	.quad kernel_stack
	.org task + TASK_BYTES
gdt:
	.quad 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff
	.quad 0, 0x00cff3000000ffff, 0x00affb000000ffff
	.quad (TASK_BYTES - 1) | ADDRESS(task) << 16 | 0x89 << 40, 0
gdt_pointer:
	.word . - gdt - 1
	.quad gdt

/* The first 4 GiB, mapped to themselves. */
	.section .tables, "aw"
	.quad PROBE_PAGE_TABLES + 0x1000 + PAGE_USER_WRITABLE
	.org 0x1000
	.irp gib, 0, 1, 2, 3
	.quad PROBE_PAGE_TABLES + (2 + \gib) * 0x1000 + PAGE_USER_WRITABLE
	.endr
	.org 0x2000
	.set address, 0
	.rept 4 * 512
	.quad address + PAGE_LARGE + PAGE_USER_WRITABLE
	.set address, address + 0x200000
	.endr

	.bss
	.balign 16
	.skip 256
kernel_stack:
	.skip STACK_BYTES
user_stack:

	.section .note.GNU-stack, "", @progbits
