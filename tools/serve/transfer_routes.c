#include "tools/serve/router.h"

const struct route transfer_routes[] = {
	{0},
};
