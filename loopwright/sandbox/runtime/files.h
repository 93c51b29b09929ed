/* Landlock: which files a program may open. The numbers are the kernel's, whose header may be too old. */

enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };
enum {
    EXECUTE = 1 << 0,
    WRITE_FILE = 1 << 1,
    READ_FILE = 1 << 2,
    READ_DIR = 1 << 3,
    MAKE_CHAR = 1 << 6,
    MAKE_SOCK = 1 << 9,
    MAKE_BLOCK = 1 << 11,
};
enum { SCOPE_SIGNALS = 1 << 1, SCOPED_ABI = 6 };

/* The descriptor stays open in the launcher: a rule on /proc lasts only while its inode is in use. */
static void grant(int ruleset, const char *path, uint64_t rights)
{
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t file;
    } rule = {rights, open(path, O_PATH | O_CLOEXEC)};
    struct stat about;
    if (rule.file < 0 || fstat(rule.file, &about))
        return;
    if (!S_ISDIR(about.st_mode))
        rule.rights &= ~(uint64_t)READ_DIR;
    need(syscall(ADD_RULE, ruleset, 1, &rule, 0), path);
}

/* What older versions cannot restrict (truncation, signals, devices' requests) is left to the filter. */
static void restrict_files(int abi, const char *folder, char **readable)
{
    static const char *const devices[] = {"/dev/zero", "/dev/random", "/dev/urandom"};
    /* The rest of /proc would show other processes' command lines, and the machine's connections. */
    static const char *const facts[] = {"/proc/cpuinfo", "/proc/self/maps", "/proc/self/status"};
    uint64_t all = (1u << (abi >= 3 ? 15 : abi == 2 ? 14 : 13)) - 1;
    struct {
        uint64_t files, network, scopes;
    } handled = {all, 0, abi >= SCOPED_ABI ? SCOPE_SIGNALS : 0};
    int ruleset = need(syscall(CREATE_RULESET, &handled, sizeof handled, 0), "Landlock");
    grant(ruleset, folder, all & ~(uint64_t)(MAKE_CHAR | MAKE_SOCK | MAKE_BLOCK));
    grant(ruleset, "/dev/null", READ_FILE | WRITE_FILE);
    for (size_t at = 0; at < COUNT(devices); at++)
        grant(ruleset, devices[at], READ_FILE);
    for (size_t at = 0; at < COUNT(facts); at++)
        grant(ruleset, facts[at], READ_FILE);
    for (; strcmp(*readable, "--"); readable++)
        if (**readable == '+')
            grant(ruleset, *readable + 1, READ_FILE | WRITE_FILE | READ_DIR);
        else
            grant(ruleset, *readable, EXECUTE | READ_FILE | READ_DIR);
    need(syscall(RESTRICT_SELF, ruleset, 0), "Landlock");
}
