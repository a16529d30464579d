/* The methods of process.Process that give a command input. */
#pragma once

#include "tools/serve/exchange.h"

int send_input_handler(struct exchange *exchange);
int close_stdin_handler(struct exchange *exchange);
int stream_input_receive(struct exchange *exchange, struct slice piece);
int stream_input_handler(struct exchange *exchange);
