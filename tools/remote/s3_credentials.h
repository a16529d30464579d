/* The key that signs requests: from AWS's variables, or else from its credentials file. */
#pragma once

#include <limits.h>
#include <pthread.h>
#include <sys/stat.h>

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

struct s3_key {
	char id[256], secret[256], token[8192];
};

struct s3_credentials {
	char path[PATH_MAX], profile[128]; /* empty if the variables gave the key */
	pthread_mutex_t lock;              /* for the rest */
	struct stat file;
	struct s3_key key;
};

MUST_CHECK int s3_credentials_init(struct s3_credentials *credentials, struct err *err);
/* Reads the file again if it has changed. While it is missing or half written, the last key stays.
 */
void s3_credentials_get(struct s3_credentials *credentials, struct s3_key *key);
