// Under ThreadSanitizer, Abseil's headers call a function that its library was built without.

#include "absl/synchronization/mutex.h"

#ifdef ABSL_HAVE_THREAD_SANITIZER
void absl::Mutex::Dtor() { ABSL_TSAN_MUTEX_DESTROY(this, __tsan_mutex_not_static); }
#endif
