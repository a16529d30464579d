/* What an import refuses. docs/images.md states the same figures. */
#pragma once

#include "vmm/base/util.h"

/* The data of all entries, replaced ones too. The holes of sparse files do not count. */
#define IMAGE_MAX_DATA_BYTES (128 * GIB)
/* The length of one file, with its holes. */
#define IMAGE_MAX_FILE_BYTES (8192 * GIB)
/* Names of every type, replaced and implied ones too. They are all that is held in memory. */
#define IMAGE_MAX_NAMES 2000000U
#define IMAGE_MAX_DEPTH 256U

/* These are Linux's and ext4's. */
#define IMAGE_MAX_NAME_BYTES 255U
#define IMAGE_MAX_TARGET_BYTES 4095U
#define IMAGE_MAX_HARD_LINKS 65000U
#define IMAGE_MAX_LINK_HOPS 40U

/* Of a container image. Docker itself stops at 125 layers. */
#define OCI_MAX_LAYERS 256U
/* One index, manifest or configuration. Registries accept manifests up to this size. */
#define OCI_MAX_JSON_BYTES (4 * MIB)
/* The indexes, manifests and configurations read in search of this host's image. */
#define OCI_MAX_DOCUMENTS 64U
