/* Reading what an untrusted agent says about a command. */
#pragma once

#include "vmm/client/exec.h"

/* Each sets in->bad if the fields make no sense. */
void exec_result_read_identity(struct exec_result *result, struct fields *in);
void exec_result_read_exit(struct exec_result *result, struct fields *in);
void exec_result_read_denials(struct exec_result *result, const struct fields *in);

/* Takes the FRAME_ERROR of a program that cannot run as a result. Any other is an error. */
MUST_CHECK int exec_result_read_refusal(struct exec_result *result, const struct frame *frame,
					struct err *err);
/* Fills in the message of a command that has ended. `lost` output never reached the client. */
void exec_result_explain(struct exec_result *result, uint64_t timeout_ms, uint64_t lost);
