ENTRY(_start)
SECTIONS {
    .text 0 : { KEEP(*(.start)) *(.text*) *(.rodata* .srodata*) }
    .bss : { *(.bss* .sbss*) }
    /DISCARD/ : { *(.eh_frame*) }
}
