/* What the routes under /vmm/v1 share. openapi.json describes them. */
#pragma once

#include "tools/serve/hosted.h"

/* Resumes the exchange's sandbox if it is paused and resumes on traffic. It may stay paused. */
MUST_CHECK int extension_wake(struct exchange *exchange);

int exec_handler(struct exchange *exchange);
int audit_handler(struct exchange *exchange);
int get_limits_handler(struct exchange *exchange);
int change_limits_handler(struct exchange *exchange);

/* As shelf_begin, but 403 for any key other than an operator's. */
int pools_begin(struct exchange *exchange);
int list_pools_handler(struct exchange *exchange);
int set_pool_handler(struct exchange *exchange);
int remove_pool_handler(struct exchange *exchange);
