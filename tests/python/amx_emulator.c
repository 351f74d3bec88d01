/* Runs AMX instructions on a processor that has none, from the signal that each one raises. It
 * follows Intel's manual, and stops the program wherever the processor would fault. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { TILES = 8, ROWS = 16, ROW_BYTES = 64 };
enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };

typedef struct {
  int rows, bytes;
  uint8_t data[ROWS][ROW_BYTES];
} Tile;

static _Thread_local Tile tiles[TILES];

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "AMX fault: %s\n", what);
  _Exit(99);
}

static Tile* configured(int number) {
  require(number < TILES && tiles[number].rows > 0, "a tile is not configured");
  return &tiles[number];
}

static void configure(const uint8_t* table) {
  require(table[0] == 1, "the palette is not 1");
  memset(tiles, 0, sizeof tiles);
  for (int at = 1; at < 64; ++at) {
    const int is_width = at >= 16 && at < 32 && at % 2 == 0, is_height = at >= 48 && at < 56;
    require(table[at] <= (is_width ? ROW_BYTES : is_height ? ROWS : 0), "a bad configuration");
    if (is_width) tiles[(at - 16) / 2].bytes = table[at];
    if (is_height) tiles[at - 48].rows = table[at];
  }
}

static float widened(const uint8_t* bytes) {
  const uint32_t bits = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 24;
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

static void add_products(uint8_t* sum, const uint8_t* a, const uint8_t* b, int is_bf16, int prefix) {
  if (is_bf16) {
    float total;
    memcpy(&total, sum, 4);
    total += widened(a) * widened(b) + widened(a + 2) * widened(b + 2);
    memcpy(sum, &total, 4);
    return;
  }
  const int a_is_signed = prefix >= PREFIX_F3, b_is_signed = prefix % 2;
  uint32_t total;
  memcpy(&total, sum, 4);
  for (int at = 0; at < 4; ++at)
    total += (a_is_signed ? (int8_t)a[at] : a[at]) * (b_is_signed ? (int8_t)b[at] : b[at]);
  memcpy(sum, &total, 4);
}

static void multiply(Tile* c, const Tile* a, const Tile* b, int is_bf16, int prefix) {
  require(c != a && c != b && a != b, "a product names a tile twice");
  require(c->rows == a->rows && c->bytes == b->bytes && a->bytes == 4 * b->rows,
          "the shapes of a product do not match");
  for (int m = 0; m < c->rows; ++m) {
    for (int k = 0; k < a->bytes; k += 4) {
      for (int n = 0; n < c->bytes; n += 4)
        add_products(&c->data[m][n], &a->data[m][k], &b->data[k / 4][n], is_bf16, prefix);
    }
  }
}

typedef struct {
  uint8_t* base;
  int64_t scaled_index;
  int length; /* Of the whole instruction. */
} Operand;

/* `code` has a three-byte VEX prefix, an opcode, and then the operand's bytes. */
static Operand memory_operand(const uint8_t* code, const greg_t* registers) {
  static const int kOrder[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
  const int mode = code[4] >> 6, has_index = (code[4] & 7) == 4;
  const int base = code[has_index ? 5 : 4] & 7;
  require(mode != 0 || base != 5, "an address has no base register");
  Operand operand = {(uint8_t*)registers[kOrder[base + (code[1] & 0x20 ? 0 : 8)]], 0,
                     5 + has_index};
  const int index = (code[5] >> 3 & 7) + (code[1] & 0x40 ? 0 : 8);
  if (has_index && index != 4) operand.scaled_index = registers[kOrder[index]] * (1 << (code[5] >> 6));
  int32_t offset = mode == 1 ? (int8_t)code[operand.length] : 0;
  if (mode == 2) memcpy(&offset, code + operand.length, 4);
  operand.base += offset;
  operand.length += mode == 2 ? 4 : mode;
  return operand;
}

static int execute(const uint8_t* code, const greg_t* registers) {
  require(code[0] == 0xc4 && (code[1] & 0x1f) == 2, "an instruction is not one of AMX's");
  const int prefix = code[2] & 3, opcode = code[3], number = code[4] >> 3 & 7;
  if (opcode == 0x5c || opcode == 0x5e) {
    multiply(configured(number), configured(code[4] & 7), configured(~code[2] >> 3 & 15),
             opcode == 0x5c, prefix);
    return 5;
  }
  require(opcode == 0x49 || opcode == 0x4b, "an instruction is not one of AMX's");
  if (code[4] >= 0xc0) {
    if (prefix == NO_PREFIX) memset(tiles, 0, sizeof tiles);
    if (prefix == PREFIX_F2) memset(configured(number)->data, 0, sizeof tiles->data);
    return 5;
  }
  const Operand operand = memory_operand(code, registers);
  if (opcode == 0x49) configure(operand.base + operand.scaled_index);
  for (int row = 0; opcode == 0x4b && row < configured(number)->rows; ++row) {
    uint8_t *far = operand.base + row * operand.scaled_index, *near = tiles[number].data[row];
    memcpy(prefix == PREFIX_F3 ? far : near, prefix == PREFIX_F3 ? near : far, tiles[number].bytes);
  }
  return operand.length;
}

static void on_signal(int signal, siginfo_t* info, void* context) {
  (void)signal, (void)info;
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  registers[REG_RIP] += execute((const uint8_t*)registers[REG_RIP], registers);
}

__attribute__((constructor)) static void install(void) {
  const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  sigaction(SIGILL, &action, NULL);
}
