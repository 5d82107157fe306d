/* librdkafka waits with C11's cnd_timedwait, which libfaketime does not intercept. A deadline read
 * from the shifted clock would then be awaited on the true one. This hands the call to the pthread
 * function that libfaketime does translate. */
#include <errno.h>
#include <pthread.h>
#include <threads.h>

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *deadline) {
  int error = pthread_cond_timedwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex, deadline);
  return error == 0 ? thrd_success : error == ETIMEDOUT ? thrd_timedout : thrd_error;
}
