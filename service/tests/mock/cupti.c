// A stand-in for the driver and CUPTI, so that the recorder can be tested without a GPU. It has one stream, on which
// every kernel takes a microsecond, except one named `hang`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DRIVER = 1, RUNTIME = 2, LAUNCH = 1, SYNC = 2, COPY = 3, RECORD_BYTES = 160, KERNEL = 10, STREAM = 7 };
static const char* NAMES[][4] = {
    {0},
    {0, "cuLaunchKernel", "cuCtxSynchronize_v2", "cuMemcpyDtoH_v2"},
    {0, "cudaLaunchKernel_v7000", "cudaDeviceSynchronize_v3020", "cudaMemcpy_v3020"},
};

struct Call {
  uint32_t is_exit;
  const char* name;
  const void *arguments, *status;
  const char* kernel;
  uintptr_t context;
  uint32_t context_id;
  void* scratch;
  uint32_t correlation;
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
static int is_hung;

int cuptiSubscribe(void** handle, void* function, void* user) { return getenv("MOCK_REFUSES") ? 35 : (callback = function, 0); }
int cuptiGetResultString(int result, const char** text) { return *text = "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", 0; }
int cuptiGetCallbackName(int domain, int id, const char** name) { return id < 1 || id > COPY || !(*name = NAMES[domain][id]); }
int cuptiEnableCallback(void) { return 0; }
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

int cuptiActivityFlushAll(int is_forced) {
  pthread_mutex_lock(&lock);
  if (is_forced || !is_hung) give_back();
  return pthread_mutex_unlock(&lock);
}

static void run_kernel(const struct Call* call) {
  size_t most;
  pthread_mutex_lock(&lock);
  if (used + RECORD_BYTES > size) give_back();
  if (!buffer) lend(&buffer, &size, &most);
  is_hung |= !strcmp(call->kernel, "hang");
  uint32_t* narrow = (uint32_t*)(buffer + used);
  uint64_t *wide = (uint64_t*)narrow, start = now();
  narrow[0] = KERNEL, narrow[12] = STREAM, narrow[23] = call->correlation, wide[13] = (uintptr_t)strdup(call->kernel);
  memcpy(narrow + 13, (char*)call->arguments + 8, 24);
  if (!is_hung) wide[2] = start, wide[3] = start + 1000;
  used += RECORD_BYTES;
  pthread_mutex_unlock(&lock);
}

static void call(uint32_t id, const char* kernel) {
  uint32_t arguments[16] = {0, 0, 3, 1, 1, 32, 1, 1}, status = 0;
  struct Call call = {0, 0, arguments, &status, kernel, 1, 1, 0, __atomic_add_fetch(&correlations, 1, __ATOMIC_RELAXED)};
  if (callback) callback(0, RUNTIME, id, &call), callback(0, DRIVER, id, &call);
  if (id == LAUNCH && lend) run_kernel(&call);
  // As in the real one, a thread that waits in a copy blocks every flush.
  if (id == COPY && is_hung) pthread_mutex_lock(&lock);
  while (id != LAUNCH && is_hung) sleep(1);
  call.is_exit = 1;
  if (callback) callback(0, DRIVER, id, &call), callback(0, RUNTIME, id, &call);
}

void cudaLaunchKernel(const char* kernel) { call(LAUNCH, kernel); }
void cudaDeviceSynchronize(void) { call(SYNC, 0); }
void cudaMemcpy(void) { call(COPY, 0); }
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

void cuInit(void) {
  void* recorder = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
  ((int (*)(void*))dlsym(recorder, "InitializeInjectionNvtx2"))(nvtx_tables);
  ((int (*)(void))dlsym(recorder, "InitializeInjection"))();
}
