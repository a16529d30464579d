/* The certificate authority that guests with secrets trust. */
#pragma once

#include "vmm/base/buf.h"
#include "vmm/base/err.h"

/* Appends a new one as PEM: the certificate, and then its key. */
MUST_CHECK int authority_generate(struct buf *pem, struct err *err);
