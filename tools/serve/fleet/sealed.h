/*
 * The servers' own records in the bucket: JSON, encrypted and authenticated with the fleet's key.
 * So the bucket learns no token, and whoever can write to it cannot forge an owner or a host.
 */
#pragma once

#include "tools/remote/s3.h"
#include "tools/serve/server.h"

/* Requests to the bucket that one job may have open. */
#define BUCKET_THREADS 16

/* Opens the bucket, and checks that it suits a fleet and has this key. */
MUST_CHECK int sealed_open(const struct server *server, struct err *err);
struct s3 *fleet_bucket(void);

/* As s3_get and s3_put. -EBADMSG for one that is damaged or forged. */
MUST_CHECK int sealed_get(const char *key, json_t **record, struct s3_stamp *stamp,
			  struct err *err);
MUST_CHECK int sealed_put(const char *key, json_t *record, const char *condition,
			  struct s3_stamp *stamp, struct err *err);

/* A key for one purpose, which every host of the fleet has. */
void sealed_derive(const char *purpose, uint8_t key[32]);

/* Random, and the same for every host of one fleet. */
const char *fleet_id(void);
