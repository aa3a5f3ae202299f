# shellcheck shell=bash
# A virtual machine with Debian's kernel, for checks that need cgroups of their own. Source it after
# .ci/lib.sh. The guest's first process is /guest, which sends a .tgz of its results to /dev/ttyS1.
need qemu-system-x86 busybox-static binutils cpio e2fsprogs
PATH=$PATH:/usr/sbin
prefix=$(installed lib/libjemalloc_prof.so)

# The kernel is unpacked, not installed. This flavour has ext4 built in.
kernel=$PWD/target/ci/kernel
if ! [ -f "$kernel/vmlinuz" ]; then
    mkdir -p "$kernel"
    flavour=linux-image-cloud-amd64
    fetch() { apt-get download -qq "$(apt-cache depends $flavour | awk '/Depends:/ { print $2; exit }')"; }
    (cd "$kernel" && { fetch || { as_root apt-get update -qq && fetch; }; })
    dpkg-deb --fsys-tarfile "$kernel"/*.deb |
        tar -x -C "$kernel" --transform 's|.*/||' --wildcards './boot/vmlinuz-*' '*/brd.ko'
    rm "$kernel"/*.deb
    mv "$kernel"/vmlinuz-* "$kernel/vmlinuz"
fi

# add_libraries FILE...: gives the guest the shared libraries that these need.
add_libraries() {
    ldd "$@" | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp --parents -t "$root"
}

# new_machine NAME: makes the guest's files in `root`, below `work`, with stress/NAME/guest and the product.
new_machine() {
    local name
    work=$PWD/target/ci/$1 root=$PWD/target/ci/$1/root
    rm -rf "$work"
    mkdir -p "$work"/initramfs/{bin,dev,disk} "$root"/{bin,dev,proc,sys,tmp,opt/bin,opt/lib}
    cp /bin/busybox "$work/initramfs/bin"
    cp "$kernel/brd.ko" "$work/initramfs"
    # The files are on a RAM disk, so that their pages are file cache as they would be anywhere.
    cat >"$work/initramfs/init" <<'EOF'
#!/bin/busybox sh
busybox mount -t devtmpfs none /dev
busybox insmod /brd.ko rd_nr=2 rd_size=1048576
busybox dd if=/image of=/dev/ram0 bs=1M status=none
busybox mount -t ext4 /dev/ram0 /disk
exec busybox switch_root /disk /guest
EOF
    chmod +x "$work/initramfs/init"
    cp "stress/$1/guest" "$root"
    cp /bin/busybox "$root/bin"
    for name in $(/bin/busybox --list); do [ "$name" = busybox ] || ln -s busybox "$root/bin/$name"; done
    strip -g "$prefix/bin/jeheap" -o "$root/opt/bin/jeheap"
    cp "$prefix"/lib/{libjeheap,libjemalloc_prof}.so "$root/opt/lib"
    add_libraries "$root"/opt/*/*
}

# pack FOLDER: puts the guest's files as they are now in that folder of `work`.
pack() {
    local size=$(($(du -sm "$root" | cut -f 1) + 12))M
    mke2fs -q -F -t ext4 -b 4096 -O ^has_journal -d "$root" "$work/initramfs/image" "$size" >/dev/null
    (cd "$work/initramfs" && find . | cpio --quiet -o -H newc >"../$1/initramfs.cpio")
}

# boot FOLDER: runs what was packed there, and unpacks the results beside it.
#
# The guest's clock counts instructions, one a nanosecond, and skips idle time. It waits for no device.
# So a busy host does not change the race. The last options only make the emulation quicker.
boot() {
    local options='console=ttyS0 loglevel=2 panic=-1 mitigations=off cryptomgr.notests clearcpuid=rep_good'
    # With huge pages for all, a quarter of these small cgroups would be pages that nothing uses.
    options+=' transparent_hugepage=madvise'
    cd "$work/$1" || exit
    timeout 1200 qemu-system-x86_64 -accel tcg -icount shift=0,sleep=off -m "${MEMORY_MIB:-768}" \
        -nodefaults -display none -no-reboot -serial file:console -serial file:results.tgz \
        -kernel "$kernel/vmlinuz" -initrd initramfs.cpio -append "$options"
    rm initramfs.cpio
    tar -xzmf results.tgz || { cat console; false; }
}
