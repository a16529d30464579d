/* The only file of the image `static`. */
#include <stdio.h>

int main(void)
{
	return puts("hello") < 0;
}
