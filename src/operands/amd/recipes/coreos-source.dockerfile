ARG DTK_AUTO
ARG SOURCE_IMAGE_REPO
ARG RHEL_VERSION
ARG DRIVERS_VERSION
FROM ${SOURCE_IMAGE_REPO}:coreos-${RHEL_VERSION}-${DRIVERS_VERSION} AS sources
FROM ${DTK_AUTO} AS modules
ARG KERNEL_FULL_VERSION
COPY --from=sources /amdgpu_src/driver /amdgpu_src
COPY --from=sources /amdgpu_src/firmware /lib/firmware/updates/amdgpu
# Without the kernel's own amdgpu, it does not depend on depmod's search order which of the two is loaded.
RUN cd /amdgpu_src && KERNEL_VERSION="$KERNEL_FULL_VERSION" make modules && \
    find "/lib/modules/$KERNEL_FULL_VERSION/kernel" -name 'amdgpu.ko*' -delete && \
    find . -name '*.ko' -exec install -D --target-directory "/lib/modules/$KERNEL_FULL_VERSION/extra" {} +
