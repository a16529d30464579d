/*
 * A clone pays for each page of the agent that it touches, and the spare for each 64 KiB that it
 * maps and unmaps. So what a wake-up and a command run is kept together. A pattern that matches
 * nothing, with another C library, does no harm.
 */
SECTIONS {
	.text.often : {
		*:events.o(.text.*) *:conn.o(.text.*) *:server.o(.text.*) *:request.o(.text.*)
		*:command.o(.text.*) *:plumbing.o(.text.*) *:program.o(.text.*)
		*:launch.o(.text.launch .text.agent_launch .text.*_limit) */guest/main.o(.text.wake)
		*:identity.o(.text.*wake .text.publish* .text.reseed .text.set_host* .text.*_update)
		*:hooks.o(.text.agent_hooks_*) *:overrun.o(.text.*) *:path.o(.text.agent_path_join)
		*:cgroup.o(.text.read_counter* .text.*_retire .text.*_cpu_us .text.*_peak_bytes)
		*:account.o(.text.agent_account_[aig]* .text.*table_is* .text.stat_table)
		*:defaults.o(.text.agent_defaults_enter)
		*:fields.o(.text.*) *:buf.o(.text.*)
		*:fd.o(.text.fd_close .text.fd_p*_all .text.poll_timeout)
		*:frame.o(.text.frame_begin .text.frame_end .text.frame_peek .text.frame_put)

		*libc.a:errno-loc.o(.text*) *libc.a:clock_[gs]ettime.o(.text*) *libc.a:epoll_*(.text*)
		*libc.a:read.o(.text*) *libc.a:write.o(.text*) *libc.a:p[rw]*64.o(.text*)
		*libc.a:recv.o(.text*) *libc.a:send.o(.text*) *libc.a:accept4.o(.text*)
		*libc.a:close.o(.text*) *libc.a:ioctl.o(.text*) *libc.a:*stat*64.o(.text*)
		*libc.a:opendir.o(.text*) *libc.a:open64*(.text*) *libc.a:wait*(.text*)
		*libc.a:set[gu]id.o(.text*) *libc.a:setgroups.o(.text*) *libc.a:sethostname.o(.text*)
		*libc.a:chdir.o(.text*) *libc.a:execve.o(.text*) *libc.a:getrandom.o(.text*)
		*libc.a:madvise.o(.text*)
		*libc.a:mempcpy_chk*(.text*) *libc.a:memmem.o(.text*) *libc.a:strcspn-sse4.o(.text*)
		*libc.a:mem???-avx2.o(.text*) *libc.a:memcmp-avx2-movbe.o(.text*)
		*libc.a:mem*-avx-unaligned-erms.o(.text*) *libc.a:strchr-avx2.o(.text*)
		*libc.a:memset-avx2-unaligned-erms.o(.text*)
		*libc.a:str*len-avx2.o(.text*) *libc.a:strncmp-avx2.o(.text*) *libc.a:malloc.o(.text*)

		/* On x86-64, the plain names among these are code that runs only once. */
		*aarch64*/libc.a:mem???_generic.o(.text*) *aarch64*/libc.a:memcpy_sve.o(.text*)
		*aarch64*/libc.a:memset*_zva64.o(.text*) *aarch64*/libc.a:memcmp.o(.text*)
		*aarch64*/libc.a:strlen_asimd.o(.text*) *aarch64*/libc.a:strnlen.o(.text*)
		*aarch64*/libc.a:strchr.o(.text*) *aarch64*/libc.a:strcspn.o(.text*)
		*aarch64*/libc.a:strncmp.o(.text*) *aarch64*/libc.a:sysdep.o(.text*)
	}
} INSERT BEFORE .text;
