/* What kernels for Intel's AMX need of Linux. The library and exported code share it. */
#ifndef KINTILE_AMX_H
#define KINTILE_AMX_H

/* Linux kills a process that touches a tile register before it has asked. True if it may. */
static inline int kt_request_tiles(void) {
  long result = -1;
#ifdef __x86_64__
  /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA), for which libc has no declaration. */
  __asm__ volatile("syscall" : "=a"(result) : "a"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11");
#endif
  return result == 0 ? 1 : 0;
}

#endif
