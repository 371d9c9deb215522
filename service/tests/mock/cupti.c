// A stand-in for the driver and CUPTI, so that the recorder can be tested without a GPU. It has one stream, on which
// all work takes a microsecond. A kernel with `hang` in its name never ends, and one named `crash` makes the next wait fail.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "layout.h"

enum { DRIVER = 1, RUNTIME = 2, RECORD_BYTES = 160, STREAM = 7 };
enum { LAUNCH = 1, SYNC, COPY, PEER_COPY, BATCH, SEMAPHORE, VERSION, CALLS };
static const char* NAMES[][CALLS] = {
    {0},
    {0, "cuLaunchKernel", "cuCtxSynchronize_v2", "cuMemcpyDtoH_v2", "cuMemcpyPeer", "cuStreamBatchMemOp_v2",
     "cuWaitExternalSemaphoresAsync", 0},
    {0, "cudaLaunchKernel_v7000", "cudaDeviceSynchronize_v3020", "cudaMemcpy_v3020", "cudaMemcpyPeer_v4000", 0, 0,
     "cudaRuntimeGetVersion_v3020"},
};

static void (*callback)(void*, uint32_t, uint32_t, const void*);
static void (*lend)(uint8_t**, size_t*, size_t*);
static void (*take_back)(void*, uint32_t, uint8_t*, size_t, size_t);
static uint64_t (*now)(void);
static int (*push)(const char*), (*pop)(void);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t* buffer;
static size_t size, used;
static uint32_t correlations;
static int is_hung, has_crashed, is_enabled[3][CALLS];
// As in the real one, work gets its record only when it has ended, or when a flush is forced.
static struct Kernel unfinished[64];
static int queued;

int cuptiGetVersion(uint32_t* version) { return *version = getenv("MOCK_VERSION") ? atoi(getenv("MOCK_VERSION")) : 130001, 0; }
int cuptiSubscribe(void** handle, void* function, void* user) { return getenv("MOCK_REFUSES") ? 35 : callback ? 39 : (callback = function, 0); }
int cuptiGetResultString(int result, const char** text) { return *text = result == 35 ? "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES" : "refused", 0; }
int cuptiGetCallbackName(int domain, int id, const char** name) { return id >= CALLS || !(*name = NAMES[domain][id]); }
int cuptiEnableCallback(int on, void* handle, int domain, int id) { return domain <= RUNTIME && (is_enabled[domain][id] = on), 0; }
int cuptiActivityEnable(void) { return 0; }
int cuptiActivityGetNumDroppedRecords(void) { return 0; }
int cuptiGetContextId(void* context, uint32_t* id) { return *id = 1, 0; }
int cuptiGetDeviceId(void* context, uint32_t* id) { return *id = 0; }
int cuptiGetStreamIdEx(void* context, void* stream, int per_thread, uint32_t* id) { return *id = STREAM, 0; }
int cuptiActivityRegisterTimestampCallback(void* clock) { return now = clock, 0; }
int cuptiActivityRegisterCallbacks(void* request, void* complete) { return lend = request, take_back = complete, 0; }

int cuptiActivityGetNextRecord(uint8_t* start, size_t length, uint8_t** record) {
  *record = *record ? *record + RECORD_BYTES : start;
  return *record + RECORD_BYTES > start + length;
}

static void give_back(void) {
  if (buffer) take_back(0, 0, buffer, size, used);
  buffer = 0, used = 0;
}

static void add(const void* record, size_t bytes) {
  size_t most;
  if (used + RECORD_BYTES > size) give_back();
  if (!buffer) lend(&buffer, &size, &most);
  memcpy(buffer + used, record, bytes), used += RECORD_BYTES;
}

int cuptiActivityFlushAll(int is_forced) {
  pthread_mutex_lock(&lock);
  for (int at = 0; is_forced && at < queued; at++) add(unfinished + at, sizeof *unfinished);
  if (is_forced) queued = 0;
  if (is_forced || !is_hung) give_back();
  return pthread_mutex_unlock(&lock);
}

// As in the real one, a kernel's name lives for good, and is stored once.
static const char* kept(const char* name) {
  static void* names;
  char** known = tfind(name, &names, (__compar_fn_t)strcmp);
  return *(known ? known : (char**)tsearch(strdup(name), &names, (__compar_fn_t)strcmp));
}

static void run(uint32_t id, const struct Call* call) {
  pthread_mutex_lock(&lock);
  uint64_t start = now(), end = start + 1000;
  uint32_t correlation = call->correlationId;
  if (id == LAUNCH) {
    struct Kernel kernel = {.kind = 10, .registersPerThread = 40, .streamId = STREAM, .gridX = 3, 1, 1, 32, 1, 1,
                            .correlationId = correlation, .name = kept(call->symbolName)};
    if (is_hung || has_crashed) unfinished[queued++ % 64] = kernel;
    else kernel.start = start, kernel.end = end, add(&kernel, sizeof kernel);
  } else if (id == COPY && !is_hung && !has_crashed) {
    add(&(struct Copy){1, 2, 3, 1, 0, 4096, start, end, 0, 1, STREAM, correlation}, sizeof(struct Copy));
  } else if (id == PEER_COPY) {
    add(&(struct PeerCopy){22, 10, 3, 3, 0, 8192, start, end, 0, 1, STREAM, 0, 1, 1, 2, correlation}, sizeof(struct PeerCopy));
  }
  pthread_mutex_unlock(&lock);
}

static void tell(uint32_t domain, uint32_t id, const struct Call* call) {
  if (callback && is_enabled[domain][id]) callback(0, domain, id, call);
}

static int call(uint32_t id, const void* arguments, const char* kernel) {
  static const uint64_t nothing[8];
  uint32_t status = 0, waits = id == SYNC || id == COPY;
  struct Call call = {0, 0, arguments ? arguments : nothing, &status, kernel, 1, 1, 0, __atomic_add_fetch(&correlations, 1, __ATOMIC_RELAXED)};
  tell(RUNTIME, id, &call), tell(DRIVER, id, &call);
  if (id == LAUNCH) is_hung |= !!strstr(kernel, "hang"), has_crashed |= !strcmp(kernel, "crash");
  if (lend) run(id, &call);
  // As in the real one, a thread that waits in a copy blocks every flush.
  if (id == COPY && is_hung) pthread_mutex_lock(&lock);
  while (waits && is_hung) sleep(1);
  call.callbackSite = 1, status = waits && has_crashed ? 700 : 0;
  tell(DRIVER, id, &call), tell(RUNTIME, id, &call);
  return status;
}

void cudaLaunchKernel(const char* kernel) { call(LAUNCH, &(struct Launch){0, 3, 1, 1, 32, 1, 1}, kernel); }
int cudaDeviceSynchronize(void) { return call(SYNC, 0, 0); }
void hangNow(void) { is_hung = 1; }
void cudaMemcpy(void) { call(COPY, 0, 0); }
void cudaMemcpyPeer(void) { call(PEER_COPY, 0, 0); }
void cudaRuntimeGetVersion(void) { call(VERSION, 0, 0); }
void cuWaitExternalSemaphoresAsync(void) { call(SEMAPHORE, &(struct Semaphores){0}, 0), is_hung = 1; }
// 1 waits for a value, and 2 writes one.
void cuStreamBatchMemOp(uint32_t second) {
  call(BATCH, &(struct Batch){0, 2, (struct Operation[]){{2}, {second}}}, 0), is_hung = second == 1;
}

int nvtxRangePushA(const char* text) { return push(text); }
int nvtxRangePop(void) { return pop(); }

static int nvtx_functions(int module, void**** table, unsigned* count) {
  static void** core[12] = {[9] = (void**)&push, [11] = (void**)&pop};
  return *table = core, *count = 12, module == 1;
}

static const void* nvtx_tables(int id) {
  static const void* callbacks[] = {(void*)16, nvtx_functions};
  return callbacks;
}

static void* entry(const char* name) { return dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), name); }

// A range whose name is the second field of its payload. It is closed by nvtxRangePop.
void nvtxRangePushPayload(const char* text) {
  static uintptr_t slots[8], schema;
  if (!schema) {
    struct { uint16_t version, size, id, compatible; size_t count; void* segments; } module = {3, 0, 2, 0x104, 1, (uintptr_t[]){0, 8, (uintptr_t)slots}};
    ((int (*)(void*))entry("InitializeInjectionNvtxExtension"))(&module);
    uintptr_t fields[2][8] = {{0, 18}, {1 << 1 | 1 << 10, 75, [5] = 8}};
    schema = ((uintptr_t(*)(void*, void*))slots[0])(0, (uintptr_t[10]){1 << 4 | 1 << 5, [4] = (uintptr_t)fields, 2});
  }
  ((int (*)(void*, void*, size_t))slots[3])(0, (uintptr_t[]){schema, 16, (uintptr_t)(uintptr_t[]){5, (uintptr_t)text}}, 1);
}

void cuInit(void) {
  ((int (*)(void*))entry("InitializeInjectionNvtx2"))(nvtx_tables);
  ((int (*)(void))entry("InitializeInjection"))();
}
