/* An inspector between a guest and a server, each plain or a real OpenSSL session, in memory. */
#pragma once

#include <openssl/ssl.h>

#include "tools/gateway/inspect.h"

/* Only names under .allowed.test are admitted. KEY is for SECRET_SITE, and OTHER for OTHER_SITE. */
#define PLAIN_SITE "www.allowed.test"
#define SECRET_SITE "api.allowed.test"
#define OTHER_SITE "other.allowed.test"
#define KEY_VALUE "sk-0f3a9c71d2e84b65"
#define KEY_PLACEHOLDER "vmm-secret.KEY.placeholder"

struct peer {
	SSL *session;     /* NULL for a plain one */
	struct buf heard; /* decrypted, if it has a session; a NUL follows */
	int last_error;   /* of its last read */
};

struct rig {
	struct inspector *inspector;
	struct peer guest, server;
	struct buf to_server, to_guest;
	size_t step; /* the most bytes that the inspector gets at once */
	enum inspect_result result;
	struct err err;
	unsigned admitted, denied;
};

/* The process's secrets, made and given the default settings at the first call. */
struct secrets *rig_secrets(void);
/* `value` may be NULL. `ca` is NULL for the authority that signs the servers' certificates. */
int rig_configure(const char *host, const char *value, const char *ca, struct err *err);
void rig_configure_default(void);
/* PEM, with its key. */
const char *rig_server_authority(void);

void rig_open(struct rig *rig, uint16_t port);
void rig_close(struct rig *rig);
/* Trusts only the authority that signs for the gateway, strictly. `name` may be NULL. */
SSL *rig_client(const char *name);
SSL *rig_server(const char *name);
/* A hello for `name`, which may be any text, lengthened by about `padding`. */
void rig_hello(struct buf *out, const char *name, size_t padding, size_t record_bytes);

/* Each moves bytes until all is quiet. Empty `bytes` end the TCP stream. */
enum inspect_result rig_send(struct rig *rig, struct peer *from, struct slice bytes);
enum inspect_result rig_settle(struct rig *rig);
enum inspect_result rig_release(struct rig *rig);
void rig_refuse(struct rig *rig);
