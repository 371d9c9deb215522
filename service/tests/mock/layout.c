// It compiles only if the stand-in's structs agree with NVIDIA's.
#include <cupti.h>

#include "layout.h"

#define SAME(ours, theirs, field) _Static_assert(offsetof(struct ours, field) == offsetof(theirs, field), #field);
#define CALL(field) SAME(Call, CUpti_CallbackData, field)
#define KERNEL(field) SAME(Kernel, CUpti_ActivityKernel8, field) SAME(Kernel, CUpti_ActivityKernel9, field)
#define COPY(field) SAME(Copy, CUpti_ActivityMemcpy5, field) SAME(PeerCopy, CUpti_ActivityMemcpyPtoP4, field)
#define TRANSFER(field) COPY(field) SAME(Copy, CUpti_ActivityMemset4, field)
#define LAUNCH(field) SAME(Launch, cuLaunchKernel_params, field)

CALL(functionParams) CALL(functionReturnValue) CALL(symbolName) CALL(context) CALL(contextUid) CALL(correlationId)
KERNEL(registersPerThread) KERNEL(start) KERNEL(end) KERNEL(streamId) KERNEL(gridX) KERNEL(blockX)
KERNEL(staticSharedMemory) KERNEL(dynamicSharedMemory) KERNEL(correlationId) KERNEL(name)
COPY(copyKind) COPY(srcKind) COPY(dstKind)
TRANSFER(bytes) TRANSFER(start) TRANSFER(end) TRANSFER(streamId) TRANSFER(correlationId)
LAUNCH(gridDimX) LAUNCH(blockDimX) LAUNCH(hStream)
SAME(Batch, cuStreamBatchMemOp_v2_params, count) SAME(Batch, cuStreamBatchMemOp_v2_params, paramArray)
SAME(Semaphores, cuWaitExternalSemaphoresAsync_params, stream)
_Static_assert(sizeof(struct Operation) == sizeof(CUstreamBatchMemOpParams), "an operation's size");
