import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.*;
import io.netty.channel.*;
import io.netty.channel.epoll.*;
import io.netty.channel.group.*;
import io.netty.handler.codec.LineBasedFrameDecoder;
import io.netty.util.ResourceLeakDetector;

/** {@code NettyChat PORT}: one native epoll loop, lines shared as bytes, no promises, and one flush a turn. */
public class NettyChat {
    static final EventLoopGroup LOOP = new MultiThreadIoEventLoopGroup(1, EpollIoHandler.newFactory());
    static final ChannelGroup ROOM = new DefaultChannelGroup(LOOP.next());
    static boolean flushIsDue;

    static class Guest extends ChannelInboundHandlerAdapter {
        @Override public void channelActive(ChannelHandlerContext c) { ROOM.add(c.channel()); }
        @Override public void exceptionCaught(ChannelHandlerContext c, Throwable t) { c.close(); }

        @Override public void channelRead(ChannelHandlerContext c, Object line) {
            ROOM.write((ByteBuf) line, ChannelMatchers.isNot(c.channel()), true);
            if (!flushIsDue) {
                flushIsDue = true;
                c.executor().execute(() -> { flushIsDue = false; ROOM.flush(); });
            }
        }
    }

    public static void main(String[] args) throws Exception {
        ResourceLeakDetector.setLevel(ResourceLeakDetector.Level.DISABLED);
        new ServerBootstrap().group(LOOP).channel(EpollServerSocketChannel.class)
            .childOption(ChannelOption.ALLOCATOR, PooledByteBufAllocator.DEFAULT)
            .option(ChannelOption.SO_BACKLOG, 4096)
            .childHandler(new ChannelInitializer<Channel>() {
                @Override protected void initChannel(Channel channel) {
                    channel.pipeline().addLast(new LineBasedFrameDecoder(1 << 20, false, true), new Guest());
                }
            }).bind("127.0.0.1", Integer.parseInt(args[0])).sync().channel().closeFuture().sync();
    }
}
