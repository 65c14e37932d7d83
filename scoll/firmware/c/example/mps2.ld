ENTRY(reset)
stack_top = 0x20010000;

SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) }
    .data 0x20000000 : { *(.data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}

ASSERT(SIZEOF(.data) == 0, "start.c does not set up static data")
