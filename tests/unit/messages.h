/* Catches what the code under test reports. */
#pragma once

/* Forgets what was caught so far. */
void messages_catch(void);

/* Fails the test unless something caught since then holds `expected`. */
void assert_reported(const char *expected);

const char *messages_caught(void);
