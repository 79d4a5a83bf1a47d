/* Directories, by paths relative to a descriptor. Nothing here reports its failures. */
#pragma once

#include <dirent.h>

#include "rules/report.h"

int directory_open(int directory, const char *path);
bool directory_is_removed(int directory);

/* Neither minds if its work is already done. */
int directory_make(int directory, const char *path);
void directory_remove(int directory, const char *path);

#define AUTO_LISTING CLEANUP(listing_close)

/* NULL if there is no such directory, which lists nothing. */
DIR *listing_open(int directory, const char *path);
const char *listing_next(DIR *listing);
void listing_close(DIR **listing);
