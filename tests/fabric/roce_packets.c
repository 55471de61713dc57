/* usage: roce_packets INTERFACE COUNT
 * Prints the type of service and the length of the next reliable RoCE v2 packets over IPv4. */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    ROCE_PORT = 4791,
    FIRST_UNRELIABLE_OPCODE = 0x20
};

int main(int argc, char **argv)
{
    if (3 != argc) {
        return EXIT_FAILURE;
    }
    int packets = socket(AF_PACKET, SOCK_DGRAM, 0);
    struct sockaddr_ll link = {.sll_family = AF_PACKET,
                               .sll_protocol = htons(ETH_P_IP),
                               .sll_ifindex = (int) if_nametoindex(argv[1])};
    if (packets < 0 || 0 != bind(packets, (struct sockaddr *) &link, sizeof(link))) {
        perror(argv[1]);
        return EXIT_FAILURE;
    }
    for (long left = strtol(argv[2], NULL, 10); left > 0;) {
        struct {
            struct iphdr ip;
            struct udphdr udp;
            uint8_t opcode;
        } head;
        if (recv(packets, &head, sizeof(head), 0) == sizeof(head) && IPPROTO_UDP == head.ip.protocol
            && ROCE_PORT == ntohs(head.udp.dest) && head.opcode < FIRST_UNRELIABLE_OPCODE) {
            printf("tos %d length %d\n", head.ip.tos, ntohs(head.ip.tot_len));
            --left;
        }
    }
    return EXIT_SUCCESS;
}
