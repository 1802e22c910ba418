#!/bin/sh
# Gives the environment $1 a Tesseract 5 that reads Bengali, unless the machine has one. No way needs
# root. memefuse looks in the environment's bin first. $2 names a conda to prefer, and $3 a further way.
set -u
venv=$(cd "$1" && pwd) || exit
home=$venv/tesseract program=$venv/bin/tesseract conda=${2:-}

# Only version 5 lists its languages with their folder.
is_ready() {
    PATH=$venv/bin:$PATH tesseract --list-langs 2> /dev/null | tr '\n' ' ' | grep -q ' in "/.* ben '
}

has() { command -v "$1" > /dev/null; }
link() { ln -s ../tesseract/bin/tesseract "$program"; }
# A program that is still there afterwards is the user's own.
clean() { rm -rf "$home" && { test -e "$program" || rm -f "$program"; }; }

# With package lists and downloads of its own, apt leaves the system as it is.
own_apt() {
    apt-get -qq -o Dir::State::Lists="$home/apt/lists" -o Dir::Cache="$home/apt" \
        -o Dir::Cache::Archives="$home/apt" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
        -o Acquire::Languages=none -o Acquire::Retries=0 "$@"
}

from_debian() {
    has apt-get && mkdir -p "$home/apt/lists/partial" "$home/apt/partial" || return
    own_apt update
    own_apt install --download-only --reinstall --no-install-recommends \
        tesseract-ocr tesseract-ocr-ben tesseract-ocr-eng || return
    for package in "$home"/apt/*.deb; do dpkg -x "$package" "$home" || return; done
    rm -rf "$home/apt"
    mkdir -p "$home/bin"
    cat > "$home/bin/tesseract" << 'SCRIPT'
#!/bin/sh
home=$(dirname "$(dirname "$(readlink -f "$0")")") lib=lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH="$home/usr/$lib:$home/$lib"
export TESSDATA_PREFIX="${TESSDATA_PREFIX:-$home/usr/share/tesseract-ocr/5/tessdata}"
exec "$home/usr/bin/tesseract" "$@"
SCRIPT
    chmod +x "$home/bin/tesseract" && link
}

from_conda_forge() {
    for name in "$conda" micromamba mamba conda; do
        has "$name" || continue
        "$name" create -y -q -p "$home" -c conda-forge --override-channels tesseract && link
        return
    done
}

from_homebrew() { has brew && brew install tesseract-lang; }

is_ready && exit
echo "Installing Tesseract, to read Bengali from pictures"
# The smallest download comes first.
for way in from_debian from_conda_forge ${3:-}; do
    clean && $way < /dev/null && is_ready && exit
done
clean
echo "Tesseract could not be installed, so memes with Bengali will be marked as unread." \
    "make tesseract tries apt, conda-forge and Homebrew."
exit 1
