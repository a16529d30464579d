# shellcheck shell=bash disable=SC2034,SC2154 # these are vmm-lab's variables
# The hosts that the lab emulates. Each function sets qemu, machine, debian_arch, nudge_port and the
# kernel's flavour, and completes cpu and kernel_options.

describe_x86_64() {
	qemu=qemu-system-x86_64 machine=(-M q35) debian_arch=amd64 flavour=amd64
	[[ $page_size == 4K ]] || die "x86_64 has only 4K pages (add --arch arm64)"
	kernel_options+=' console=ttyS0'
	cpu=${cpu:-max,la57=off}
	# QEMU emulates `rep movsb` a byte at a time. A count must be of the usual CPU.
	[[ $clock_kind != time ]] || cpu+=,erms=off,fsrm=off
	# QEMU 7.2 now and then loses the lab's timer interrupt, and an idle lab then sleeps until some
	# other one comes. Input on a spare serial port makes sure that one does.
	nudge_port=(-chardev 'stdio,id=nudge,signal=off' -serial chardev:nudge)
}

describe_arm64() {
	qemu=qemu-system-aarch64 machine=(-M 'virt,virtualization=on,gic-version=3') debian_arch=arm64
	flavour=arm64
	[[ $page_size == 4K ]] || flavour+=-${page_size,,}
	kernel_options+=' console=ttyAMA0'
	# It has SVE and pointer authentication, which guests must not see, in their cheapest forms.
	cpu=${cpu:-max,pauth-impdef=on,sve256=on,lpa2=off}
	nudge_port=()
}
