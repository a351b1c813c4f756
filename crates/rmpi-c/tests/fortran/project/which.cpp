#include "../../programs/which.c"
