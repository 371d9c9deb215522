// The structs that the stand-in hands to the recorder. layout.c checks them against NVIDIA's headers.
#include <stddef.h>
#include <stdint.h>

struct Call {
  uint32_t callbackSite;
  const char* functionName;
  const void *functionParams, *functionReturnValue;
  const char* symbolName;
  uintptr_t context;
  uint32_t contextUid;
  void* correlationData;
  uint32_t correlationId;
};

struct Kernel {
  uint32_t kind;
  uint16_t unused_caches, registersPerThread;
  uint64_t unused_partitions, start, end, completed;
  uint32_t deviceId, contextId, streamId, gridX, gridY, gridZ, blockX, blockY, blockZ;
  uint32_t staticSharedMemory, dynamicSharedMemory, localMemoryPerThread, localMemoryTotal, correlationId;
  int64_t gridId;
  const char* name;
};

struct Copy {
  uint32_t kind;
  uint8_t copyKind, srcKind, dstKind, flags;
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId, correlationId;
};

struct PeerCopy {
  uint32_t kind;
  uint8_t copyKind, srcKind, dstKind, flags;
  uint64_t bytes, start, end;
  uint32_t deviceId, contextId, streamId, srcDeviceId, srcContextId, dstDeviceId, dstContextId, correlationId;
};

struct Launch {
  void* f;
  uint32_t gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
  void* hStream;
};

struct Operation {
  uint32_t operation, unused[11];
};

struct Batch {
  void* stream;
  uint32_t count;
  const struct Operation* paramArray;
};

struct Semaphores {
  const void *extSemArray, *paramsArray;
  uint32_t numExtSems;
  void* stream;
};
