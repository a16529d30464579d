#include "tools/serve/settings.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "vmm/base/text.h"
#include "vmm/client/start.h"
#include "vmm/jail/jail.h"

enum value_kind {
	VALUE_NONE,
	VALUE_TEXT,
	VALUE_LIST,
	VALUE_COUNT,
	VALUE_SIZE,
	/* These are passed on to vmm, as --name=value. */
	PASSED_COUNT,
	PASSED_SIZE,
	PASSED_FRACTION,
	PASSED_MECHANISMS,
};

#define AT(member) offsetof(struct settings, member)

// clang-format off
static const struct setting {
	const char *name;
	enum value_kind kind;
	size_t offset;
	const char *value_name, *help;
} table[] = {
	{"listen", VALUE_TEXT, AT(listen), "ADDR:PORT", "where to listen (default " DEFAULT_LISTEN "; port 0 picks one)"},
	{"url", VALUE_TEXT, AT(server.url), "URL", "how clients reach it, if not at that address"},
	{"domain", VALUE_TEXT, AT(server.domain), "DOMAIN", "guests' ports are at PORT-ID.DOMAIN (default localhost:PORT)"},
	{"tls-cert", VALUE_TEXT, AT(certificate), "FILE", "serve HTTPS with this PEM certificate chain"},
	{"tls-key", VALUE_TEXT, AT(private_key), "FILE", "its PEM key"},
	{"keys", VALUE_TEXT, AT(keys), "FILE", "API keys and their quotas (default: serve/keys in the store)"},
	{"add-key", VALUE_TEXT, AT(add_key), "NAME", "add a key to that file, print it and exit"},
	{"print-env", VALUE_NONE, AT(print_env), NULL, "print the variables that E2B's SDKs need, and exit"},
	{"key-name", VALUE_TEXT, AT(key_name), "NAME", "whose key --print-env prints (default: the first)"},
	{"template", VALUE_LIST, AT(server.templates), "ALIAS=FROM", "offer an image or a snapshot to every key as ALIAS"},
	{"registry", VALUE_LIST, AT(server.registries), "HOST[:PORT]", "let template builds pull from it; Docker Hub is docker.io"},
	{"max-builds", VALUE_COUNT, AT(server.max_builds), "N", "template builds that a key may run at once (default 4)"},
	{"build-seconds", VALUE_COUNT, AT(server.build_seconds), "N", "how long each may take (default 3600)"},
	{"max-upload", VALUE_SIZE, AT(server.max_upload), "SIZE", "the files of one COPY, compressed (default 1G)"},
	{"allow", VALUE_LIST, AT(server.allow), "RULE", "what a sandbox may reach unless it asks for other rules"},
	{"ceiling", VALUE_LIST, AT(server.ceiling), "RULE", "what it may ask for besides"},
	{"deny", VALUE_LIST, AT(server.deny), "RULE", "what it never reaches"},
	{"dns", VALUE_TEXT, AT(server.dns), "ADDR[:PORT]", "the DNS server to ask (default: the host's)"},
	{"ca", VALUE_LIST, AT(server.ca_files), "FILE", "also trust these PEM certificates where headers are injected"},
	{"cpus", VALUE_COUNT, AT(server.cpus), "N", "vCPUs of a sandbox that does not ask (default 1)"},
	{"mem", VALUE_SIZE, AT(server.memory), "SIZE", "its memory (default 512M)"},
	{"disk", VALUE_SIZE, AT(server.disk), "SIZE", "its disk (default 8G)"},
	{"max-cpus", VALUE_COUNT, AT(server.max_cpus), "N", "the most vCPUs that it may ask for (default 8)"},
	{"max-mem", VALUE_SIZE, AT(server.max_memory), "SIZE", "the most memory (default 8G)"},
	{"max-disk", VALUE_SIZE, AT(server.max_disk), "SIZE", "the largest disk (default 64G)"},
	{"cpu-baseline", VALUE_TEXT, AT(cpu_baseline), "CPU", "x86-64-v2, -v3 or -v4, for hosts whose CPUs differ (default: $" CPU_BASELINE_VARIABLE ", or host)"},
	{"cpu-limit", PASSED_FRACTION, AT(server.limits), "CPUS", "host CPU that each sandbox may use; needs cgroup v2"},
	{"pids", PASSED_COUNT, AT(server.limits), "N", "processes and threads that its commands may have"},
	{"disk-rate", PASSED_SIZE, AT(server.limits), "SIZE", "bytes that it may read and write in a second"},
	{"net-rate", PASSED_SIZE, AT(server.limits), "SIZE", "bytes that it may send and receive in a second"},
	{"waive", PASSED_MECHANISMS, AT(server.waivers), "LIST", "parts of the jail to do without: namespaces, landlock, seccomp"},
	{"max-running", VALUE_COUNT, AT(server.max_running), "N", "the host is full with this many running (default 1000)"},
	{"min-free-mem", VALUE_SIZE, AT(server.min_free_memory), "SIZE", "or with less memory available (default 512M)"},
	{"min-free-disk", VALUE_SIZE, AT(server.min_free_disk), "SIZE", "or with less disk (default 1G)"},
	{"store", VALUE_TEXT, AT(server.bucket), "s3://...", "be one of a fleet, whose paused sandboxes live there"},
	{"store-key", VALUE_TEXT, AT(server.bucket_key), "FILE", "the secret that every host of that fleet shares"},
	{"advertise", VALUE_TEXT, AT(server.advertised_url), "URL", "how its other hosts reach this one (default: --listen)"},
	{"lease-seconds", VALUE_COUNT, AT(server.lease_seconds), "N", "how long sandboxes run on without the store (default 30)"},
	{"evict-below", VALUE_SIZE, AT(server.evict_below), "SIZE", "with less disk, drop copies of what is pushed (default 4G)"},
};
// clang-format on

static int print_help(void)
{
	printf("Usage: vmm serve [OPTION]...\n\n"
	       "Serves E2B's API, so that its SDKs run their sandboxes here. Every request\n"
	       "needs a key; the first start makes one. SIGHUP reads the keys again.\n"
	       "Sandboxes outlive the server.\n\nOptions:\n");
	for (const struct setting *setting = table; setting < table + ARRAY_LEN(table); setting++) {
		char left[40];

		snprintf(left, sizeof(left), "--%s %s", setting->name,
			 setting->value_name ? setting->value_name : "");
		printf("      %-23s  %s\n", left, setting->help);
	}
	printf("\nExample:\n  vmm serve --allow example.com &\n"
	       "  eval \"$(vmm serve --print-env)\"\n");
	return 1;
}

static int add_text(struct texts *texts, const char *text)
{
	const char **grown = reallocarray(texts->text, texts->count + 2, sizeof(*grown));

	if (!grown)
		return -ENOMEM;
	grown[texts->count++] = text;
	grown[texts->count] = NULL;
	texts->text = grown;
	return 0;
}

/* Now, or every create would fail. */
static int check_passed(enum value_kind kind, const char *value)
{
	uint64_t number;
	struct err ignored;

	return kind == PASSED_COUNT      ? parse_count(value, &number)
	       : kind == PASSED_SIZE     ? parse_size(value, &number)
	       : kind == PASSED_FRACTION ? parse_thousandths(value, &number)
					 : mechanisms_parse(value, &(unsigned){0}, &ignored);
}

static int take(const struct setting *setting, const char *value, struct settings *settings)
{
	void *to = (char *)settings + setting->offset;
	char *word;

	switch (setting->kind) {
	case VALUE_NONE:
		*(bool *)to = true;
		return 0;
	case VALUE_TEXT:
		*(const char **)to = value;
		return 0;
	case VALUE_LIST:
		return add_text(to, value);
	case VALUE_COUNT:
		return parse_count(value, to);
	case VALUE_SIZE:
		return parse_size(value, to);
	default:
		if (check_passed(setting->kind, value))
			return -EINVAL;
		return asprintf(&word, "--%s=%s", setting->name, value) < 0 ? -ENOMEM
									    : add_text(to, word);
	}
}

/* Every vmm that the server runs takes it as its default, which a snapshot's own CPU overrides. */
static int export_cpu_baseline(const char *given, struct err *err)
{
	const char *name = given ? given : getenv(CPU_BASELINE_VARIABLE);
	enum cpu_baseline baseline;

	if (!given && (!name || !name[0]))
		return 0;
	if (cpu_baseline_parse(given ? "--cpu-baseline" : CPU_BASELINE_VARIABLE, name, &baseline,
			       err))
		return -EINVAL;
	return setenv(CPU_BASELINE_VARIABLE, cpu_baseline_name(baseline), 1)
		       ? err_sys(err, errno, "cannot set " CPU_BASELINE_VARIABLE)
		       : 0;
}

int settings_parse(int argc, char **argv, struct settings *settings, struct err *err)
{
	struct option options[ARRAY_LEN(table) + 2] = {[ARRAY_LEN(table)] = {"help", 0, NULL, 'h'}};
	struct server *server = &settings->server;
	int found, index;

	server->max_cpus = 8;
	server->max_memory = 8 * GIB;
	server->max_disk = 64 * GIB;
	server->max_builds = 4;
	server->build_seconds = 3600;
	server->max_upload = 1 * GIB;
	server->max_running = 1000;
	server->min_free_memory = 512 * MIB;
	server->min_free_disk = 1 * GIB;
	server->lease_seconds = 30;
	server->evict_below = 4 * GIB;
	for (size_t i = 0; i < ARRAY_LEN(table); i++)
		options[i] = (struct option){table[i].name, table[i].kind != VALUE_NONE, NULL, 0};
	while ((found = getopt_long(argc, argv, ":h", options, &index)) >= 0) {
		if (found == 'h')
			return print_help();
		if (found)
			return err_set(err, EINVAL, "%s %s (see: vmm serve --help)",
				       found == ':' ? "there is no value after"
						    : "vmm serve has no option",
				       argv[optind - 1]);
		if (take(&table[index], optarg, settings))
			return err_set(err, EINVAL, "--%s needs %s, not '%s'", table[index].name,
				       table[index].value_name, optarg);
	}
	if (optind < argc)
		return err_set(err, EINVAL, "usage: vmm serve [OPTION]... (see: vmm serve --help)");
	if (!settings->certificate != !settings->private_key)
		return err_set(err, EINVAL, "--tls-cert and --tls-key go together");
	if (!server->bucket != !server->bucket_key)
		return err_set(err, EINVAL,
			       "--store and --store-key go together (make one key for all hosts: "
			       "openssl rand -hex 32)");
	if (server->lease_seconds < 3 || server->lease_seconds > 3600)
		return err_set(err, EINVAL, "--lease-seconds must be from 3 to 3600");
	if (export_cpu_baseline(settings->cpu_baseline, err))
		return -EINVAL;
	if (!settings->listen && !settings->print_env)
		settings->listen = DEFAULT_LISTEN;
	/* Or a sandbox that asks for nothing would get more than one may ask for. */
	if (!server->memory && server->max_memory < DEFAULT_MEMORY)
		server->memory = server->max_memory;
	if (!server->disk && server->max_disk < DEFAULT_DISK)
		server->disk = server->max_disk;
	server->max_cpus = max_u64(server->max_cpus, server->cpus);
	server->max_memory = max_u64(server->max_memory, server->memory);
	server->max_disk = max_u64(server->max_disk, server->disk);
	return check_shape(server->cpus ? server->cpus : DEFAULT_CPUS,
			   server->memory ? server->memory : DEFAULT_MEMORY, server->disk, err);
}
