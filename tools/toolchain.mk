# Chooses the compiler for ARCH. A build for the other architecture uses Debian's cross toolchain
# and the libraries that tools/setup/cross-root unpacks.
normal_arch = $(patsubst aarch64,arm64,$(patsubst amd64,x86_64,$(strip $(1))))
gnu_triplet = $(patsubst arm64,aarch64,$(1))-linux-gnu
compiler_arch = $(call normal_arch,$(firstword $(subst -, ,$(shell $(1) -dumpmachine 2>/dev/null))))

HOST_ARCH := $(call normal_arch,$(shell uname -m))
override ARCH := $(call normal_arch,$(or $(ARCH),$(HOST_ARCH)))
ifneq ($(words $(ARCH)) $(filter-out x86_64 arm64,$(ARCH)),1 )
$(error cannot build for '$(ARCH)' (use ARCH=x86_64 or ARCH=arm64))
endif
TRIPLET := $(call gnu_triplet,$(ARCH))
OTHER_ARCH := $(filter-out $(ARCH),x86_64 arm64)
LAUNCHER := $(filter %ccache %distcc,$(CC))

ifeq ($(ARCH),$(HOST_ARCH))
BUILD ?= build
CROSS_COMPILE :=
HOST_CC = $(CC)
NATIVE_BUILD = $(BUILD)
else
BUILD ?= build/$(ARCH)
CROSS_COMPILE := $(TRIPLET)-
HOST_CC ?= $(LAUNCHER) cc
# For the jobs that need our programs to run here.
NATIVE_BUILD ?= $(or $(patsubst %/$(ARCH),%,$(filter %/$(ARCH),$(BUILD))),build)
NATIVE_MAKE = $(MAKE) -s ARCH=$(HOST_ARCH) BUILD='$(NATIVE_BUILD)' CC='$(HOST_CC)'
SYSROOT := $(BUILD)/sysroot
# The toolchain looks in its own C library first, which gets no security updates.
TARGET_FLAGS := --sysroot=$(SYSROOT) -isystem $(SYSROOT)/usr/include/$(TRIPLET) \
	-isystem $(SYSROOT)/usr/include -B$(SYSROOT)/usr/lib/$(TRIPLET)
# Those in the environment are for this machine. The command line's still win.
CC := $(LAUNCHER) $(CROSS_COMPILE)gcc
AR := $(CROSS_COMPILE)ar
LD := $(CROSS_COMPILE)ld
override CC += $(TARGET_FLAGS)
unexport CC AR LD
endif
export ARCH CROSS_COMPILE

ifneq ($(filter-out $(ARCH),$(call compiler_arch,$(CC))),)
$(error CC does not compile for $(ARCH) (unset it, or use ARCH=$(call compiler_arch,$(CC))))
endif
ifneq ($(filter-out $(ARCH),$(file <$(BUILD)/arch)),)
$(error $(BUILD) holds a build for $(file <$(BUILD)/arch) (give BUILD another folder))
endif

# What must exist before anything is compiled.
TOOLCHAIN := $(BUILD)/arch $(SYSROOT:=.stamp)

$(BUILD)/arch:
	@mkdir -p $(@D) && echo $(ARCH) >$@

ifdef SYSROOT
$(SYSROOT).stamp: tools/setup/cross-root tools/setup/common.sh \
		$(if $(wildcard $(SYSROOT)/usr),,sysroot-missing)
	@mkdir -p $(@D) && root=$$(tools/setup/cross-root $(ARCH)) && ln -sfn "$$root" $(SYSROOT)
	@touch $@

native-programs:
	+@$(NATIVE_MAKE) all

.PHONY: native-programs sysroot-missing
sysroot-missing:
endif
