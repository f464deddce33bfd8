# Modules are unpacked, since KMM can sign only plain ones. It looks for them under /opt, and for firmware in /firmwareDir.
# Links to packed modules would lead nowhere afterwards, and make xz fail.
RUN tree="/lib/modules/$KERNEL_FULL_VERSION" && \
    find "$tree/" -type l \( -name '*.ko.xz' -o -name '*.ko.zst' \) -delete && \
    find "$tree/" -name '*.ko.xz' -exec unxz --force {} + && \
    find "$tree/" -name '*.ko.zst' -exec unzstd --force --quiet --rm {} + && \
    depmod "$KERNEL_FULL_VERSION" && \
    mkdir -p /out/opt/lib/modules /out/firmwareDir/updates && cp -a "$tree" /out/opt/lib/modules/ && \
    if [ -d /lib/firmware/updates/amdgpu ]; then cp -a /lib/firmware/updates/amdgpu /out/firmwareDir/updates/; fi
FROM ${BASE_IMAGE}
COPY --from=modules /out/ /
