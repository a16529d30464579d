/*
 * Running vmm itself, for whatever starts a keeper. That costs no more than the command would, and
 * no sandbox's process inherits the server's memory, which holds every key.
 */
#pragma once

#include "tools/serve/server.h"

/* Words for a command line or an environment. Zero-initialise it. */
struct word_list {
	struct buf text;
	size_t count;
};

/* A caller's text goes in as "--option=%s", so that it can never be taken for an option. */
void words_add(struct word_list *words, const char *format, ...) PRINTF_LIKE(2);
void words_add_all(struct word_list *words, const struct word_list *more);
void words_add_texts(struct word_list *words, const struct texts *more);
void words_free(struct word_list *words);
#define SCOPED_WORDS __attribute__((cleanup(words_free))) struct word_list

struct program {
	pid_t pid;
	int out, errors; /* pipes, for the caller to read */
};

/* `arguments` start with the command's name. `env` is added to the server's, and may be NULL. */
MUST_CHECK int program_start(const struct server *server, const struct word_list *arguments,
			     const struct word_list *env, struct program *program, struct err *err);
/* The same, but it is killed when the calling thread ends, as it does with the server. */
MUST_CHECK int program_start_tied(const struct server *server, const struct word_list *arguments,
				  const struct word_list *env, struct program *program,
				  struct err *err);
/* Closes the pipes. Returns the exit status, or 128+N after signal N. */
int program_reap(struct program *program);
/* For a status other than 0: -EIO, with the last line of `errors` as its message. */
int program_explain(struct slice errors, int status, struct err *err);

/*
 * Both, with stdout appended to `out` as text, which may be NULL. A status other than 0 is -EIO,
 * and the last line of stderr its message.
 */
MUST_CHECK int program_run(const struct server *server, const struct word_list *arguments,
			   const struct word_list *env, struct buf *out, struct err *err);
/* The same, for one that must not outlive the server. */
MUST_CHECK int program_run_tied(const struct server *server, const struct word_list *arguments,
				struct buf *out, struct err *err);
