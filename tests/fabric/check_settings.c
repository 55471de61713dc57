#include "check.h"

static void numbers(void)
{
    static const struct {
        const char *text;
        int value;
    } good[] = {{"0", 0},
                {"18", 18},
                {" 18\r\n", 18},
                {"\"18\"", 18},
                {"'18',", 18},
                {"010", 10},
                {"18 # was 20", 18},
                {"0x1F", 31},
                {"0X8012", 0x8012},
                {"2147483647", 2147483647}};
    static const char *const bad[] = {"",
                                      "abc",
                                      "-1",
                                      "1.5",
                                      "1,024",
                                      "1 2",
                                      "18s",
                                      "0x",
                                      "1e3",
                                      "2147483648",
                                      "4294967297",
                                      "ffff",
                                      "18446744073709551617"};
    int value;
    for (int i = 0; i < COUNT(good); ++i) {
        CHECK(mca_btl_ib_parse_number(good[i].text, &value) && good[i].value == value);
    }
    for (int i = 0; i < COUNT(bad); ++i) {
        CHECK(!mca_btl_ib_parse_number(bad[i], &value));
    }
}

static void words(void)
{
    static const char *const methods[] = {"ud", "rdmacm", NULL};
    CHECK(1 == mca_btl_ib_parse_word(" 'RDMACM', ", methods));
    CHECK(-1 == mca_btl_ib_parse_word("rdma", methods));
    CHECK(-1 == mca_btl_ib_parse_word("udcm", methods));
    CHECK(-1 == mca_btl_ib_parse_word("ud,rdmacm", methods));
    /* The empty word stands for no setting, which several words are not. */
    static const char *const unset[] = {"", NULL};
    CHECK(0 == mca_btl_ib_parse_word(" \"\" ", unset));
    CHECK(-1 == mca_btl_ib_parse_word("1,024", unset));
}

static bool names_ip(const char *entry, const char *ip)
{
    mca_btl_ib_patterns_t list;
    CHECK(NULL == mca_btl_ib_parse_patterns(entry, &list));
    return mca_btl_ib_pattern_names_ip(&list.patterns[0], "eth0.7", roce(0, ip).gid);
}

static void entries(void)
{
    mca_btl_ib_patterns_t list;
    CHECK(NULL == mca_btl_ib_parse_patterns("mlx5_1,mlx5_1:2", &list));
    CHECK(mca_btl_ib_pattern_names_port(&list.patterns[0], "mlx5_1", 2));
    CHECK(!mca_btl_ib_pattern_names_port(&list.patterns[0], "mlx5_10", 1));
    CHECK(mca_btl_ib_pattern_names_port(&list.patterns[1], "mlx5_1", 2));
    CHECK(!mca_btl_ib_pattern_names_port(&list.patterns[1], "mlx5_1", 1));

    CHECK(names_ip("eth0.7", "192.0.2.1") && !names_ip("eth0", "192.0.2.1"));
    CHECK(names_ip("192.0.2.77/25", "192.0.2.127") && !names_ip("192.0.2.0/25", "192.0.2.128"));
    CHECK(names_ip("192.0.2.1", "192.0.2.1") && !names_ip("192.0.2.0", "192.0.2.1"));
    CHECK(names_ip("0.0.0.0/0", "192.0.2.1") && !names_ip("0.0.0.0/0", "2001:db8::1"));
    CHECK(names_ip("2001:DB8::/33", "2001:db8:7fff::1")
          && !names_ip("2001:db8::/33", "2001:db8:8000::1"));

    static const char *const bad[] = {"mlx5_0:",
                                      "mlx5_0:0",
                                      "mlx5_0:x",
                                      ":1",
                                      "mlx5_0: 1",
                                      "mlx5_0/1",
                                      "192.0.2.0/33",
                                      "192.0.2/24",
                                      "192.0.2.0/",
                                      "2001:db8::/129",
                                      "192.0.2.0/255.255.255.0"};
    for (int i = 0; i < COUNT(bad); ++i) {
        CHECK(NULL != mca_btl_ib_parse_patterns(bad[i], &list));
    }
}

static void padding_changes_nothing(void)
{
    static const char *const items[]
        = {"mlx5_0", "mlx5_1:2", "eth0.7", "192.0.2.0/24", "2001:db8::/32"};
    static const char *const gaps[] = {",",
                                       ", ",
                                       " ",
                                       " , ",
                                       ",,",
                                       "\t",
                                       "\r\n",
                                       "\",\"",
                                       "', '",
                                       "\u00a0",
                                       "\u201d, \u201c",
                                       " # not eth1\n"};
    for (int round = 0; round < ROUNDS / 20; ++round) {
        mca_btl_ib_text_t plain = {0};
        mca_btl_ib_text_t padded = {0};
        int count = random_below(BTL_IB_MAX_PATTERNS + 1);
        for (int i = 0; i < count; ++i) {
            const char *item = items[random_below(COUNT(items))];
            mca_btl_ib_append(&plain, "%s%s", i > 0 ? "," : "", item);
            mca_btl_ib_append(&padded, "%s%s", gaps[random_below(COUNT(gaps))], item);
        }
        mca_btl_ib_append(&padded, "%s", gaps[random_below(COUNT(gaps))]);
        mca_btl_ib_patterns_t expected;
        mca_btl_ib_patterns_t found;
        CHECK(NULL == mca_btl_ib_parse_patterns(plain.text, &expected) && count == expected.count);
        CHECK(NULL == mca_btl_ib_parse_patterns(padded.text, &found));
        CHECK(0 == memcmp(&expected, &found, sizeof(found)));
    }
}

static void any_text_gives_a_sound_list_or_none(void)
{
    static const char letters[] = "0129af:./x, \"\xc3";
    for (int round = 0; round < ROUNDS; ++round) {
        char text[100] = "";
        for (int i = random_below(1 + random_below(sizeof(text))); i-- > 0;) {
            text[i] = letters[random_below(sizeof(letters) - 1)];
        }
        mca_btl_ib_patterns_t list;
        int count = NULL == mca_btl_ib_parse_patterns(text, &list) ? list.count : 0;
        for (int i = 0; i < count; ++i) {
            const mca_btl_ib_pattern_t *pattern = &list.patterns[i];
            CHECK(NULL != strstr(text, pattern->text));
            CHECK(pattern->port >= 0 && 0 <= pattern->range_bits && pattern->range_bits <= 128);
        }
    }
}

void test_settings(void)
{
    numbers();
    words();
    entries();
    padding_changes_nothing();
    any_text_gives_a_sound_list_or_none();
}
