#include "tools/serve/egress.h"

#include "tools/serve/shape.h"

int egress_init(struct server *server, struct err *err)
{
	return server->ceiling.count ? err_set(err, ENOTSUP, "--ceiling is not implemented") : 0;
}

int egress_check(struct exchange *exchange, json_t *request)
{
	static const struct member shape[] = {{"allowPublicTraffic", MEMBER_FLAG, false}, {0}};

	return shape_check(exchange, json_object_get(request, "network"), shape);
}

int egress_words(const struct server *server, json_t *record, struct word_list *options,
		 struct word_list *env, struct err *err)
{
	(void)err;
	if (json_is_false(json_object_get(record, "allow_internet_access")))
		return 0;
	for (size_t i = 0; i < server->allow.count; i++)
		words_add(options, "--allow=%s", server->allow.text[i]);
	for (size_t i = 0; i < server->deny.count; i++)
		words_add(options, "--deny=%s", server->deny.text[i]);
	egress_secrets(record, env);
	return 0;
}

void egress_secrets(json_t *record, struct word_list *env)
{
	(void)record;
	(void)env;
}

void egress_build_words(const struct server *server, struct word_list *options)
{
	for (size_t i = 0; i < server->allow.count; i++)
		words_add(options, "--allow=%s", server->allow.text[i]);
	for (size_t i = 0; i < server->deny.count; i++)
		words_add(options, "--deny=%s", server->deny.text[i]);
}
