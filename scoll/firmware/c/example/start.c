/* The least start-up code for QEMU's mps2-an386: it runs main, and exits through semihosting.
 * mps2.ld checks that there is no static data to set up. */
#include <stdint.h>

int main(void);
extern char stack_top[];

static void leave(int status) {
    const uint32_t application_exit[] = {0x20026, (uint32_t)status};
    register uint32_t exit_extended __asm__("r0") = 0x20;
    register const uint32_t *argument __asm__("r1") = application_exit;
    __asm__ volatile("bkpt 0xab" : "+r"(exit_extended) : "r"(argument) : "memory");
}

static void fault(void) { leave(255); }

void reset(void) {
    /* CPACR: switches the FPU on. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
    __asm__ volatile("dsb\nisb" ::: "memory");
    leave(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
