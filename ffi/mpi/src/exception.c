/* Catches an exception of any language without the C++ runtime. Rust cannot do that. */
#include <unwind.h>

#define LOCAL __attribute__((visibility("hidden"), used, noinline))

/* The unwinder asks this about the frame of `tautline_catch`. The frame resumes after its call,
 * with the exception in the first register for exception data, which is also that of a result. */
LOCAL _Unwind_Reason_Code tautline_personality(int version, _Unwind_Action actions,
                                               _Unwind_Exception_Class language,
                                               struct _Unwind_Exception *exception,
                                               struct _Unwind_Context *frame) {
    (void)version, (void)language;
    /* A thread that is exiting cannot be stopped. */
    if (actions & _UA_FORCE_UNWIND) return _URC_CONTINUE_UNWIND;
    if (actions & _UA_SEARCH_PHASE) return _URC_HANDLER_FOUND;
    _Unwind_SetGR(frame, __builtin_eh_return_data_regno(0), (_Unwind_Word)exception);
    return _URC_INSTALL_CONTEXT;
}

/* Returns what `body` returns, which must be null, or the exception that leaves it. */
LOCAL void *tautline_catch(void *(*body)(void *), void *data) {
    /* 0x1b is DW_EH_PE_pcrel | DW_EH_PE_sdata4. */
    __asm__ volatile(".cfi_personality 0x1b, tautline_personality");
    void *exception = body(data);
    /* A tail call would remove this frame. */
    __asm__ volatile("" : "+r"(exception));
    return exception;
}
