# make              build the tools
# make install      install them under DESTDIR and PREFIX
# make uninstall    remove them again, but not the config, claims or history
# make deb          build a Debian package in the target folder
# make dist         build the wheels, tarballs and package that run on old systems, in target/dist

PREFIX ?= /usr/local
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR
# Another folder of binaries is installed as it is, with nothing built.
BINARIES ?= $(CARGO_TARGET_DIR)/release
DEB_FOLDER ?= $(CARGO_TARGET_DIR)
ARCHES ?= x86_64 aarch64

tools := gpu-idle gpu-claim gpu-exec gpu-reap gpu-ls gpu-wait
built := $(addprefix $(BINARIES)/,$(tools))
version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
root := $(DESTDIR)$(PREFIX)
share := $(root)/share
# The tools read it from here whatever the prefix.
config := $(DESTDIR)/etc/gpuutils/config.toml
stage := $(abspath $(CARGO_TARGET_DIR))/deb
debian_docs := $(stage)/root/usr/share/doc/gpuutils

.PHONY: all install uninstall deb dist

all: $(built)

# With real prerequisites, `sudo make install` after `make` needs no cargo.
$(addprefix $(CARGO_TARGET_DIR)/release/,$(tools)) &: Cargo.toml Cargo.lock $(shell find gpu-* -type f)
	$(CARGO) build --release --locked
	touch $(built)

install: $(built)
	install -D -m 755 -t "$(root)/bin" $(built)
	for section in 1 5 7; do install -D -m 644 -t "$(share)/man/man$$section" man/*.$$section || exit; done
	for tool in $(tools); do \
	    install -D -m 644 contrib/completions/$$tool.bash "$(share)/bash-completion/completions/$$tool" || exit; \
	done
	install -D -m 644 -t "$(share)/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)" contrib/completions/_*
	install -D -m 644 -t "$(share)/fish/vendor_completions.d" contrib/completions/*.fish
	for kind in gates sge slurm; do install -D -m 755 -t "$(share)/gpuutils/$$kind" contrib/$$kind/* || exit; done
	install -D -m 644 -t "$(share)/doc/gpuutils" README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT
	install -D -m 644 -t "$(share)/doc/gpuutils/docs" docs/*.md
	sed -i '/^Prolog=\|^Epilog=\|^TaskProlog=\|^qconf /s|/usr/local/share/|$(PREFIX)/share/|' "$(share)/doc/gpuutils/docs/clusters.md"
	install -D -m 644 packaging/tmpfiles.conf "$(root)/lib/tmpfiles.d/gpuutils.conf"
	install -D -m 644 -t "$(root)/lib/systemd/system" contrib/systemd/gpu-reap.service
	sed -i '/^Exec/s|/usr/bin/|$(PREFIX)/bin/|' "$(root)/lib/systemd/system/gpu-reap.service"
	sed -i 's|PATH=/usr/local/bin:|PATH=$(PREFIX)/bin:|' "$(share)"/gpuutils/sge/* "$(share)"/gpuutils/slurm/*
	install -D -m 644 -t "$(share)/gpuutils" packaging/config.toml
	@if [ -e "$(config)" ]; then echo "keeping $(config)"; \
	elif [ -n "$(DESTDIR)" ] || [ -w /etc ]; then install -D -m 644 packaging/config.toml "$(config)"; \
	else echo "not root, so not writing $(config); the tools work without it"; fi
	@[ -n "$(DESTDIR)" ] || echo "installed; run '$(PREFIX)/bin/gpu-ls check' to see what is left to do"

uninstall:
	for tool in $(tools); do \
	    rm -f "$(root)/bin/$$tool" "$(share)/man/man1/$$tool.1" "$(share)/bash-completion/completions/$$tool" \
	        "$(share)"/zsh/*/_$$tool "$(share)/fish/vendor_completions.d/$$tool.fish"; \
	done
	rm -f "$(share)"/man/man[57]/gpuutils*.[57] "$(root)/lib/tmpfiles.d/gpuutils.conf" "$(root)/lib/systemd/system/gpu-reap.service"
	rm -rf "$(share)/gpuutils" "$(share)/doc/gpuutils"

deb: $(built)
	rm -rf "$(stage)"
	umask 022 && $(MAKE) install DESTDIR="$(stage)/root" PREFIX=/usr
	gzip -9n "$(stage)"/root/usr/share/man/*/*
	rm "$(debian_docs)"/LICENSE-*
	{ cat packaging/debian/copyright; sed -e '1,4d' -e 's/^$$/./' -e 's/^/ /' LICENSE-MIT; } | \
	    install -m 644 /dev/stdin "$(debian_docs)/copyright"
	sed -e 's/@VERSION@/$(version)/' -e "s/@DATE@/$$(date -R -u -r Cargo.toml)/" packaging/debian/changelog | \
	    gzip -9n | install -m 644 /dev/stdin "$(debian_docs)/changelog.gz"
	install -D -m 755 -t "$(stage)/root/DEBIAN" packaging/debian/postinst packaging/debian/prerm
	echo /etc/gpuutils/config.toml >"$(stage)/root/DEBIAN/conffiles"
	@# dpkg-shlibdeps would ask for this machine's glibc even where the binaries run on an older one.
	glibc=$$(objdump -T $(built) | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1) && \
	libgcc=$$(objdump -p $(built) | grep -q 'NEEDED.*libgcc_s' && echo ', libgcc-s1' || true) && \
	sed -e 's/@VERSION@/$(version)/' -e "s/@ARCH@/$$(dpkg --print-architecture)/" \
	    -e "s/@DEPENDS@/libc6 (>= $${glibc#GLIBC_})$$libgcc/" \
	    -e "s/@SIZE@/$$(du -sk "$(stage)/root" | cut -f1)/" packaging/debian/control >"$(stage)/root/DEBIAN/control"
	cd "$(stage)/root" && find usr -type f | sort | xargs md5sum | install -m 644 /dev/stdin DEBIAN/md5sums
	dpkg-deb -Zxz --root-owner-group --build "$(stage)/root" "$(DEB_FOLDER)"

dist:
	packaging/dist.sh $(ARCHES)
